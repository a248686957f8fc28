"""Runs `top_k` or `sample` on NumPy arrays, on each device that has them."""

import numpy as np
import pytest

import oarlock
from oarlock import _core

HOSTS = ["cpu", "reference"]
DEVICES = HOSTS + [
    device.name
    for device in _core.devices()
    if device.name not in HOSTS and not device.unavailable and device.dtypes(_core.ops["sample"])
]
each_device = pytest.mark.parametrize("device", DEVICES)
each_host = pytest.mark.parametrize("device", HOSTS)


def run(function, device, x, *arguments, **options):
    if device in HOSTS:
        return function(x, *arguments, **options, device=device)

    def fetched(result):
        return np.from_dlpack(oarlock.to_device(result, "cpu"))

    results = function(oarlock.to_device(x, device), *arguments, **options)
    return tuple(map(fetched, results)) if isinstance(results, tuple) else fetched(results)
