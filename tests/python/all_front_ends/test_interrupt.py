"""Python's signal handlers run during a long call of the head, and Ctrl-C stops it."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import paddle
import pytest
import torch

import oarlock
import oarlock.paddle
import oarlock.torch
from oarlock.graph import Graph

OPS = ["linear_cross_entropy", "token_scores", "linear_kl_div"]
RANDOM = np.random.default_rng(0)
HIDDEN = RANDOM.standard_normal((4096, 16), np.float32)
WEIGHT = RANDOM.standard_normal((16384, 16), np.float32)
LABELS = RANDOM.integers(len(WEIGHT), size=len(HIDDEN))


@pytest.fixture(autouse=True)
def one_thread():
    """On many cores, these calls would end before a signal came."""
    ours, pytorchs = oarlock.get_num_threads(), torch.get_num_threads()
    oarlock.set_num_threads(1)
    torch.set_num_threads(1)
    yield
    oarlock.set_num_threads(ours)
    torch.set_num_threads(pytorchs)


@contextmanager
def inside_a_call(action):
    """Run `action` once, from a signal's handler, while Python is in the middle of a native call.

    Signals that wait for a call's end count as one. So a handler that finds the interpreter at the
    same instruction three times running has been run by that call.
    """
    places, done = [], []

    def handler(_, frame):
        if done or frame.f_code is handler.__code__:
            return
        places.append((frame, frame.f_lasti))
        if places[-3:] == places[-1:] * 3:
            done.append(True)
            action()

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 5e-4, 5e-4)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert done


def press_ctrl_c():
    raise KeyboardInterrupt


def assert_stops(call, error=KeyboardInterrupt, match=None):
    before = HIDDEN.tobytes(), WEIGHT.tobytes()
    with pytest.raises(error, match=match), inside_a_call(press_ctrl_c):
        call()
    assert (HIDDEN.tobytes(), WEIGHT.tobytes()) == before
    assert signal.set_wakeup_fd(-1) == -1
    assert oarlock.token_scores(HIDDEN[:1], WEIGHT[:1], np.array([0]))[0] == 0


def arguments_for(op, hidden, weight, labels):
    if op != "linear_kl_div":
        return (hidden, weight, labels), {}
    return (hidden, weight), {"teacher_input": hidden, "teacher_weight": weight}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("suffix", ["", "_grad"])
@pytest.mark.parametrize("op", OPS)
def test_numpy(op, suffix, device):
    tokens = slice(256 if device == "reference" else None)
    tensors, named = arguments_for(op, HIDDEN[tokens], WEIGHT, LABELS[tokens])
    upstream = np.ones(len(tensors[0]), np.float32) if op == "token_scores" else 1.0
    tensors = (upstream, *tensors) if suffix else tensors
    assert_stops(partial(getattr(oarlock, op + suffix), *tensors, **named, device=device))


@pytest.mark.parametrize("framework", ["torch", "paddle"])
@pytest.mark.parametrize("op", OPS)
def test_autograd(op, framework):
    if framework == "torch":
        hidden, weight = (torch.from_numpy(a).requires_grad_() for a in (HIDDEN, WEIGHT))
        labels = torch.from_numpy(LABELS)
    else:
        hidden, weight = (paddle.to_tensor(a, stop_gradient=False) for a in (HIDDEN, WEIGHT.T))
        labels = paddle.to_tensor(LABELS)
    tensors, named = arguments_for(op, hidden, weight, labels)
    function = partial(getattr(getattr(oarlock, framework), op), *tensors, **named)
    assert_stops(function)
    # Without a reduction, the backward pass is a call of its own.
    result = function()[0] if op == "token_scores" else function(reduction="none")
    # Paddle turns whatever is raised inside its backward pass into an OSError.
    expected = (OSError, "KeyboardInterrupt") if framework == "paddle" else ()
    assert_stops(result.sum().backward, *expected)
    assert weight.grad is None


def head_program():
    graph = Graph()
    hidden, labels = graph.input("x", [None, 16]), graph.input("labels", [None], "int64")
    graph.output("loss", graph.cross_entropy(hidden @ graph.constant(WEIGHT).T, labels))
    return graph.compile()


def test_a_graph():
    program = head_program()
    assert_stops(partial(program.run, {"x": HIDDEN, "labels": LABELS}))
    few = {"x": HIDDEN[:2], "labels": LABELS[:2]}
    expected = oarlock.linear_cross_entropy(HIDDEN[:2], WEIGHT, LABELS[:2])
    assert program.run(few)["loss"] == expected
    with (
        pytest.raises(ValueError, match="already running"),
        inside_a_call(lambda: program.run(few)),
    ):
        program.run({"x": HIDDEN, "labels": LABELS})
    assert program.run(few)["loss"] == expected


def scores(out=None):
    return oarlock.token_scores(HIDDEN, WEIGHT, LABELS, out=out)[0]


def test_the_rest_of_the_work_is_left_undone():
    out = np.full(len(HIDDEN), np.nan, np.float32)
    assert_stops(partial(scores, out))
    assert np.isnan(out[-1])


def test_a_handler_that_returns_changes_no_bit_and_may_call_oarlock():
    expected, inner = scores(), []
    with inside_a_call(lambda: inner.append(scores())):
        outer = scores()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(scores).result()
    assert outer.tobytes() == inner[0].tobytes() == other.tobytes() == expected.tobytes()


@pytest.mark.parametrize("as_array", [np.asarray, torch.from_numpy])
def test_it_stops_on_several_threads(as_array):
    oarlock.set_num_threads(2)
    torch.set_num_threads(2)
    tensors = [as_array(array) for array in (HIDDEN, WEIGHT, LABELS)]
    before = oarlock.linear_cross_entropy(*tensors)
    assert_stops(partial(oarlock.linear_cross_entropy_grad, 1.0, *tensors, gradient_sampling=2**-9))
    assert oarlock.linear_cross_entropy(*tensors) == before


def test_an_event_loop_keeps_its_file_and_hears_of_the_signals():
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous = signal.signal(signal.SIGUSR1, lambda *_: None)
    out = np.full(len(HIDDEN), np.nan, np.float32)

    def signal_once_begun():
        wait_until_begun(out)
        os.kill(os.getpid(), signal.SIGUSR1)

    with reader, writer, ThreadPoolExecutor(1) as pool:
        signal.set_wakeup_fd(writer.fileno())
        sent = pool.submit(signal_once_begun)
        scores(out)
        sent.result()
        assert signal.set_wakeup_fd(-1) == writer.fileno()
        assert reader.recv(8, socket.MSG_DONTWAIT) == bytes([signal.SIGUSR1])
    signal.signal(signal.SIGUSR1, previous)


def wait_until_begun(out):
    deadline = time.monotonic() + 60
    while np.isnan(out[0]) and time.monotonic() < deadline:
        time.sleep(1e-4)


def test_the_call_goes_on_while_another_thread_keeps_the_gil():
    out, finished = np.full(len(HIDDEN), np.nan, np.float32), []

    def keep_the_gil():
        wait_until_begun(out)
        view, deadline = memoryview(out), time.monotonic() + 60
        while not view[-1] <= 0 and time.monotonic() < deadline:
            pass
        finished.append(view[-1] <= 0)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=keep_the_gil)
        thread.start()
        scores(out)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert finished == [True]


def test_sigint_ends_a_call_that_would_take_days():
    source = """if True:
        import os, signal, threading, time, numpy as np, oarlock
        signal.signal(signal.SIGINT, signal.default_int_handler)
        hidden = np.broadcast_to(np.float32(1), (2**22, 1024))
        weight = np.broadcast_to(np.float32(1), (2**26, 1024))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        oarlock.linear_cross_entropy(hidden, weight, np.zeros(len(hidden), np.uint8))
    """
    result = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=120, check=False
    )
    assert result.stderr.splitlines()[-1] == "KeyboardInterrupt"
