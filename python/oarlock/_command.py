"""The `oarlock` command."""

import argparse
import contextlib
import importlib
import itertools
import os
import sys
from collections.abc import Collection, Sequence

from oarlock import _arguments, _core

_SHORT_NAMES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_FAILURES_SHOWN = 5
_SPARSEST_SAMPLE = 100  # every op has at least twice as many cases in each dtype
_OP_WIDTH = max(map(len, _core.ops)) + 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _arguments.parser(_core.version).parse_args(argv)
    try:
        if arguments.command == "info":
            status = _info()
        elif arguments.command == "perplexity":
            status = _perplexity(arguments)
        else:
            status = _check(arguments.device, arguments.provider, arguments.op, arguments.one_in)
        sys.stdout.flush()
    except ValueError as error:
        print(f"oarlock {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes again as it exits, which would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _info() -> int:
    threads = _core.get_num_threads()
    print(f"Oarlock {_core.version}")
    print(f"Threads: {threads} (PyTorch tensors use PyTorch's)")
    for device in _core.devices():
        print(f"\n{device.name}: {device.description}")
        if device.unavailable:
            print(f"  unavailable: {device.unavailable}")
            continue
        for number, model in enumerate(device.device_names):
            if model or len(device.device_names) > 1:
                print(f"  {device.name}:{number}" + (f" is {model}" if model else ""))
        missing = _unavailable_providers(device)
        chosen, *others = device.providers
        others = [name for name in others if name not in missing]
        label = "instruction set" if device.name == "cpu" else "provider"
        print(f"  {label}: {chosen}" + (f" (also {', '.join(others)})" if others else ""))
        if device.name == "cpu":
            print(f"  bfloat16 products: {_bfloat16_kernel()}")
        for name, reason in missing.items():
            print(f"  {name} is unavailable: {reason}")

    usable = [device for device in _core.devices() if not device.unavailable]
    rows = [("op", [device.name for device in usable])]
    rows += [(name, [_dtypes(device, op) for device in usable]) for name, op in _core.ops.items()]
    print()
    for name, cells in rows:
        print((name.ljust(_OP_WIDTH) + "".join(cell.ljust(19) for cell in cells)).rstrip())
    return 0


def _load_amx_kernel() -> None:
    """It is PyTorch's, and Oarlock uses it only in a process that has imported PyTorch."""
    if _core.has_amx:
        with contextlib.suppress(ImportError):
            importlib.import_module("torch")


def _bfloat16_kernel() -> str:
    _load_amx_kernel()
    name = _core.bfloat16_kernel()
    if name == "amx":
        return "amx (in a process that has imported PyTorch)"
    return name or "fma (widened to float32)"


def _unavailable_providers(device: _core.Device) -> dict[str, str]:
    reasons = {name: device.provider_unavailable(i) for i, name in enumerate(device.providers)}
    return {name: reason for name, reason in reasons.items() if reason}


def _dtypes(device: _core.Device, op: _core.Op) -> str:
    return " ".join(_SHORT_NAMES[dtype] for dtype in device.dtypes(op)) or "-"


def _check(
    device_name: str, provider_name: str | None, op_names: list[str] | None, one_in: int
) -> int:
    if not 1 <= one_in <= _SPARSEST_SAMPLE:
        raise ValueError(f"--one-in: expected 1 to {_SPARSEST_SAMPLE}, got {one_in}")
    devices = {device.name: device for device in _core.devices()}
    if "OARLOCK_PLUGINS" in devices:  # stands for a plug-in that did not load
        raise ValueError(f"OARLOCK_PLUGINS: {devices['OARLOCK_PLUGINS'].unavailable}")
    (device,) = (devices[name] for name in _select("--device", device_name.split(":")[0], devices))
    if device.unavailable:
        raise ValueError(f"{device.name} is unavailable: {device.unavailable}")
    providers = _select("--provider", provider_name, device.providers)
    ops = [op for name in op_names or _core.ops for op in _select("--op", name, _core.ops)]
    _load_amx_kernel()

    reports: list[_core.Report] = []
    for provider in providers:
        print(f"{device_name}, {provider}", flush=True)
        if provider_name is None and (reason := _unavailable_providers(device).get(provider)):
            print(f"  unavailable: {reason}")
            continue
        lacking = 0
        for op in ops:
            found = _core.check(device_name, provider, op, one_in)
            if op_names is None and not any(report.supported for report in found):
                lacking += 1
            else:
                _print_op(op, found)
            reports += found
        if lacking:
            print(f"  no kernel for {lacking} other ops")
    if not all(report.has_full_bounds for report in reports):
        print(
            "* The full float64 bounds cannot be checked on this system, whose long double is only "
            "a double. Those values are checked to about ten digits."
        )
    cases = sum(report.cases for report in reports)
    failed = [report for report in reports if _failed(report)]
    if failed:
        print(f"FAILED: {', '.join(dict.fromkeys(report.op for report in failed))}")
    else:
        print(f"Passed {cases:,} cases" if cases else "FAILED: there was no kernel to check")
    return 1 if failed or not cases else 0


def _failed(report: _core.Report) -> bool:
    """A kernel that declines every case has shown nothing."""
    return bool(report.failures) or (report.supported and report.cases == 0)


def _print_op(op: str, reports: list[_core.Report]) -> None:
    ran = [report for report in reports if report.supported]
    line = "no kernel"
    if ran:
        verdict = "FAILED" if any(map(_failed, ran)) else "ok"
        dtypes = " ".join(_SHORT_NAMES[r.dtype] + ("" if r.has_full_bounds else "*") for r in ran)
        cases, worst = sum(r.cases for r in ran), max(r.worst for r in ran)
        line = f"{verdict:<7}{dtypes:<17}{cases:>6,} cases, worst error {worst:.0%} of its bound"
        if declined := sum(report.declined for report in ran):
            line += f"; {declined:,} more declined"
    failures = [f"    {report.dtype}: {text}" for report in ran for text in report.failures]
    if len(failures) > _FAILURES_SHOWN:
        failures[_FAILURES_SHOWN:] = [f"    and {len(failures) - _FAILURES_SHOWN:,} more"]
    print(f"  {op:<{_OP_WIDTH}}{line}", *failures, sep="\n", flush=True)


def _perplexity(arguments: argparse.Namespace) -> int:
    from oarlock._documents import Corpus  # the other commands run where only NumPy is installed

    # These mistakes are found before the seconds that PyTorch takes to import.
    for flag, value, least in (
        ("--context", arguments.context, 2),
        ("--stride", arguments.stride, 1),
        ("--batch-size", arguments.batch_size, 1),
    ):
        if value is not None and value < least:
            raise ValueError(f"{flag}: expected at least {least}, got {value}")
    corpus = Corpus(arguments.files, arguments.encoding, arguments.format, arguments.field)
    characters = corpus.check()
    rest = iter(corpus)
    documents = itertools.chain([next(rest)], rest)  # a pipe has its first record checked now
    try:
        from oarlock.transformers._perplexity_command import run
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}; run `pip install torch transformers`") from error

    run(arguments, documents, characters)
    return 0


def _select(flag: str, name: str | None, known: Collection[str]) -> list[str]:
    if name is None:
        return list(known)
    if name not in known:
        raise ValueError(f"{flag}: expected one of {', '.join(known)}; got {name!r}")
    return [name]
