import ctypes
import gc
import os

import pytest
import torch

PR_SET_THP_DISABLE, PR_GET_THP_DISABLE = 41, 42

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def steady_memory():
    """For a test that reads resident memory, which then moves only by what the test does.

    Every ten seconds Linux merges pages into huge ones, which can add megabytes to a process that
    is asleep. And a collection could free what earlier tests left.
    """

    def prctl(option, value=0):
        return ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))

    disabled = prctl(PR_GET_THP_DISABLE) & 1
    assert prctl(PR_SET_THP_DISABLE, 1) == 0
    gc.freeze()
    yield
    gc.unfreeze()
    prctl(PR_SET_THP_DISABLE, disabled)
