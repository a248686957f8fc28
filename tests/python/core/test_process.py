"""Oarlock as a guest in a process: imports, threads and fork."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oarlock

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_python(source, **environment):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_numpy_is_enough():
    source = """
        import sys
        sys.modules["torch"] = None
        import numpy, oarlock
        print(oarlock.softmax(numpy.zeros(2))[0], oarlock.relu(memoryview(numpy.ones(1))).dtype)
    """
    assert run_python(source) == ["0.5", "float64"]


def test_thread_count():
    source = """
        import oarlock
        for count in (5, 0):
            oarlock.set_num_threads(count)
            print(oarlock.get_num_threads())
    """
    assert run_python(source, OARLOCK_NUM_THREADS="3") == ["5", "3"]


def test_a_forked_child_can_compute():
    source = """
        import os, signal, numpy, oarlock
        oarlock.set_num_threads(3)
        x = numpy.random.default_rng(0).random((1024, 1024))
        y = oarlock.softmax(x)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(not numpy.array_equal(oarlock.softmax(x), y)))
        print(os.wait()[1], numpy.array_equal(oarlock.softmax(x), y))
    """
    assert run_python(source) == ["0", "True"]


@on_linux
def test_a_child_does_without_the_threads_that_pytorch_lent_its_parent():
    """Its own pool stays within PyTorch's count. Another thread is in a call during each fork."""
    source = """
        import os, signal, threading, numpy, torch, oarlock
        torch.set_num_threads(2)
        oarlock.set_num_threads(4)
        x = torch.from_numpy(numpy.random.default_rng(0).random((256, 1024)))
        y = oarlock.softmax(x).numpy()

        def keep_busy():
            while not done.is_set():
                oarlock.softmax(x), oarlock.softmax(x.numpy())

        done = threading.Event()
        threading.Thread(target=keep_busy).start()
        for count in (1, 2) * 3:
            if os.fork() == 0:
                signal.alarm(20)
                if count == 1:
                    torch.set_num_threads(1)
                before = len(os.listdir("/proc/self/task"))
                same = numpy.array_equal(oarlock.softmax(x).numpy(), y)
                os._exit(len(os.listdir("/proc/self/task")) - before if same else 99)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        done.set()
    """
    assert run_python(source) == ["0", "1"] * 3


@on_linux
def test_tensors_run_on_pytorchs_threads():
    source = """
        import os, torch, oarlock
        torch.set_num_threads(2)
        oarlock.set_num_threads(4)
        x = torch.ones(1024, 1024).exp()
        for array in (x, x.numpy()):
            before = len(os.listdir("/proc/self/task"))
            oarlock.softmax(array)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(source) == ["0", "3"]


@on_linux
@pytest.mark.skipif(
    not os.path.exists("/sys/kernel/mm/transparent_hugepage"), reason="no huge pages"
)
def test_a_large_tensor_is_advised_to_use_huge_pages():
    y = oarlock.relu(torch.ones(1).expand(2**24))
    middle, inside = y[2**23].data_ptr(), False
    with open("/proc/self/smaps") as mappings:
        for first, *rest in map(str.split, mappings):
            if not first.endswith(":"):
                start, end = (int(address, 16) for address in first.split("-"))
                inside = start <= middle < end
            elif inside and first == "VmFlags:":
                flags = rest
    assert "hg" in flags


@pytest.mark.kernels
def test_bits_do_not_depend_on_the_threads():
    x, labels = torch.randn(700, 500), torch.randint(500, (700,))

    def compute(x, labels):
        loss = oarlock.cross_entropy(x, labels)
        return float(loss), np.asarray(oarlock.cross_entropy_grad(1, x, labels)).tobytes()

    expected = compute(x, labels)
    try:
        for count in (1, 3):
            oarlock.set_num_threads(count)
            assert compute(x.numpy(), labels.numpy()) == expected
        with ThreadPoolExecutor(4) as callers:
            results = callers.map(compute, [x, x.numpy()] * 4, [labels] * 8)
            assert all(result == expected for result in results)
    finally:
        oarlock.set_num_threads(0)
