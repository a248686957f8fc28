"""Large results reuse freed buffers, within a limit, and are ordinary arrays all the same."""

import copy
import ctypes
import gc
import io
import mmap
import os
import pickle
import re
import resource
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import paddle
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

import oarlock
import oarlock.graph
import oarlock.paddle
import oarlock.torch as O

MIB = 2**20
LIBC = ctypes.CDLL(None)
MADV_PAGEOUT = 21


@pytest.fixture(autouse=True)
def empty_cache(steady_memory):
    limit = oarlock.get_cache_limit()
    oarlock.set_cache_limit(256 * MIB)
    oarlock.clear_cache()
    yield
    oarlock.set_cache_limit(limit)


def afresh(function, *arguments, **options):
    """Where malloc has freed pages to offer, a result stays on those."""
    LIBC.malloc_trim(0)
    return function(*arguments, **options)


def array(mebibytes=4, value=2):
    return afresh(oarlock.relu, np.broadcast_to(np.float32(value), mebibytes * MIB // 4))


def tensor(mebibytes=4, value=2.0):
    return afresh(O.relu, torch.tensor(value).expand(mebibytes * MIB // 4))


def cached_mebibytes():
    return oarlock.get_cache_bytes() / MIB


def address(result):
    if isinstance(result, oarlock.Array):
        return result.numpy().ctypes.data
    return result.ctypes.data if isinstance(result, np.ndarray) else result.data_ptr()


def through_a_graph(x):
    graph = oarlock.graph.Graph()
    graph.output("y", graph.relu(graph.input("x", list(x.shape))))
    return graph.compile().run({"x": x})["y"]


@pytest.mark.parametrize(
    ("convert", "relu"),
    [
        (np.asarray, oarlock.relu),
        (np.asarray, through_a_graph),
        (memoryview, oarlock.relu),
        (torch.from_numpy, O.relu),
        (torch.from_numpy, torch.ops.oarlock.relu),
        (paddle.to_tensor, oarlock.paddle.relu),
    ],
    ids=["numpy", "graph", "buffer", "torch", "custom op", "paddle"],
)
def test_a_freed_buffer_is_used_again(convert, relu):
    values = np.random.default_rng(0).standard_normal((1025, 1024), np.float32)
    options = {"wanted": [True], "wide": False} if relu is torch.ops.oarlock.relu else {}
    x, negated = convert(values), convert(-values)
    first = afresh(relu, x, **options)
    used = address(first)
    assert cached_mebibytes() == 0
    del first
    assert cached_mebibytes() == 6
    second, third = afresh(relu, negated, **options), afresh(relu, x, **options)
    assert (address(second), cached_mebibytes()) == (used, 0)
    assert np.array_equal(np.asarray(second), np.maximum(-values, 0))
    assert np.array_equal(np.asarray(third), np.maximum(values, 0))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_dtype_and_memory_order_are_kept(dtype):
    x = torch.randn(128, 64, 256).to(getattr(torch, dtype)).permute(2, 0, 1)
    for given in (x, paddle.from_dlpack(x), oarlock.to_device(x, "cpu")):
        y = torch.from_dlpack(afresh(oarlock.relu, given))
        assert y.stride() == torch.from_dlpack(given).stride()
        assert torch.equal(y, x.relu())
        oarlock.clear_cache()
        del y
        assert oarlock.get_cache_bytes() == x.nbytes


def test_the_heads_scratch_is_used_again():
    hidden, weight = np.ones((512, 1), np.float32), np.zeros((2**13, 1), np.float32)
    arguments = (1, hidden, weight, np.zeros(512, np.int64))
    expected = afresh(oarlock.linear_cross_entropy_grad, *arguments)
    kept = cached_mebibytes()
    assert kept >= 4
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert all(map(np.array_equal, oarlock.linear_cross_entropy_grad(*arguments), expected))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < kept * MIB / mmap.PAGESIZE
    assert cached_mebibytes() == kept


# The limit


def test_a_limit_of_0_turns_the_cache_off():
    array()
    oarlock.set_cache_limit(0)
    assert (array() == 2).all()
    assert (tensor() == 2).all()
    assert cached_mebibytes() == 0


def test_memory_that_has_its_pages_is_left_alone():
    touched = np.ones(MIB, np.float32)
    assert oarlock._core.avoid_fresh_pages(touched) is touched


def resident_mebibytes():
    return int(re.findall(r"Rss:\s+(\d+)", Path("/proc/self/smaps_rollup").read_text())[0]) / 1024


def test_the_system_can_take_an_idle_buffer():
    """Paging out stands in for a shortage. Only the pages that were given up come back as 0."""
    start, size = ctypes.c_void_p(address(array(34))), ctypes.c_size_t(34 * MIB)
    assert LIBC.madvise(start, size, MADV_PAGEOUT) == 0
    assert np.mean(np.frombuffer(ctypes.string_at(start, size.value), np.float32) == 0) > 0.9
    result = array(34, 3)
    assert address(result) == start.value
    assert LIBC.madvise(start, size, MADV_PAGEOUT) == 0
    assert (result == 3).all()


def test_clearing_returns_the_memory():
    array(16)
    before = resident_mebibytes()
    oarlock.clear_cache()
    assert before - resident_mebibytes() > 15


@pytest.mark.parametrize(("error", "limit"), [(ValueError, -1), (TypeError, 1.5)])
def test_a_bad_limit(error, limit):
    with pytest.raises(error, match="set_cache_limit: nbytes: expected an integer from 0"):
        oarlock.set_cache_limit(limit)


def run_python(program, limit):
    environment = os.environ | {"OARLOCK_CACHE_LIMIT": limit}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_variable_and_a_result_that_lives_until_exit():
    program = "import numpy, oarlock; y = oarlock.relu(numpy.ones(2**20))"
    ended = run_python(f"{program}; print(oarlock.get_cache_limit())", "20000000")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "20000000\n", "")
    message = "OARLOCK_CACHE_LIMIT: expected a number of bytes, got '1G'"
    assert message in run_python(program, "1G").stderr


# Ordinary results


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_numpy_resizes(size):
    y = array()
    assert y.flags.owndata
    y.resize(size, refcheck=False)
    assert cached_mebibytes() == 4
    assert (y[:MIB] == 2).all()
    assert not y[MIB:].any()


def test_numpys_own_arrays_stay_out_of_the_cache():
    array()
    afresh(np.ones, 8 * MIB)
    assert cached_mebibytes() == 4


def saved_and_loaded(y):
    file = io.BytesIO()
    torch.save(y, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.resize_(10).resize_(2 * MIB)[:MIB],
        torch.Tensor.share_memory_,
        lambda y: pickle.loads(pickle.dumps(y)),
        saved_and_loaded,
        copy.deepcopy,
        lambda y: y._lazy_clone().mul_(1),
    ],
    ids=["resize", "share", "pickle", "save", "deepcopy", "copy on write"],
)
def test_pytorch_moves_or_copies(change):
    y = tensor()
    changed = change(y)
    del y
    gc.collect()  # PyTorch 2.8's `save` leaves the storage in a cycle
    assert cached_mebibytes() == 4
    tensor(value=5.0)
    assert torch.equal(changed, torch.full((MIB,), 2.0))


def test_a_storage_is_emptied_and_filled_again():
    """As FSDP does."""
    y = tensor()
    storage = y.untyped_storage()
    assert storage.nbytes() == y.nbytes
    storage.resize_(0)
    assert cached_mebibytes() == 4
    storage.resize_(4 * MIB)
    other = tensor(value=5.0)
    assert (y.fill_(1).sum(), other.sum()) == (MIB, 5 * MIB)


def test_the_last_view_frees_the_buffer():
    y = tensor()
    view, shared, reference = y[5:], y.numpy(), StorageWeakRef(y.untyped_storage())
    del y, view
    assert cached_mebibytes() == 0
    del shared
    assert cached_mebibytes() == 4
    assert reference.expired()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_grad_takes_the_buffer(reduction):
    x, labels = torch.randn(1024, 1024, requires_grad=True), torch.arange(1024)
    used = address(tensor())
    afresh(afresh(O.cross_entropy, x, labels, reduction=reduction).sum().backward)
    assert address(x.grad) == used
    x.grad = None
    assert cached_mebibytes() == 4


def test_the_profiler_counts_a_result():
    tensor()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        y = tensor()
    assert sum(event.self_cpu_memory_usage for event in profile.function_events) == y.nbytes


def test_paddle_shares_and_overwrites():
    y = afresh(oarlock.paddle.relu, paddle.full([MIB], 2.0))
    shared = paddle.from_dlpack(y)
    y.scale_(2)
    del y
    assert (float(shared.min()), cached_mebibytes()) == (4, 0)
    del shared
    assert cached_mebibytes() == 4


# Storages that must keep their memory


@pytest.mark.parametrize(("version", "cached"), [(torch.__version__, 4), ("2.99.0", 0), ("3.0", 0)])
def test_only_an_inspected_release_of_pytorch_is_reached_into(monkeypatch, version, cached):
    class Unseen(torch.Tensor):
        """Oarlock looks at the version once for each type."""

    monkeypatch.setattr(torch, "__version__", version)
    assert (afresh(oarlock.relu, torch.tensor(2.0).expand(MIB).as_subclass(Unseen)) == 2).all()
    assert cached_mebibytes() == cached


def test_a_programs_own_allocator_keeps_its_memory():
    library = ctypes.CDLL(torch._C.__file__)
    get = library["_ZN3c1015GetCPUAllocatorEv"]
    set_ = library["_ZN3c1015SetCPUAllocatorEPNS_9AllocatorEh"]
    get.restype = ctypes.POINTER(ctypes.c_void_p)
    default = get()
    # PyTorch's allocator has no members, so a pointer to its virtual table is a second one.
    own = ctypes.c_void_p(default[0])
    set_(ctypes.byref(own), 0)
    try:
        assert (tensor() == 2).all()
    finally:
        set_(default, 0)
    assert cached_mebibytes() == 0


def test_memory_that_numpy_points_to_is_not_freed():
    class Sharing(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function is torch.empty_like:
                self.shared = result.numpy()
            return result

    with Sharing() as mode:
        y = tensor(mebibytes=7)  # a repeated shape would be allocated out of the mode's sight
    assert address(mode.shared) == address(y)
    assert (mode.shared == 2).all()


# Threads and processes


def test_threads_get_buffers_of_their_own():
    wrong = []

    def work(value):
        for mebibytes in (4, 6, 8, 4, 6):
            y = tensor(mebibytes, value) if value % 2 else array(mebibytes, value)
            wrong.extend({float(y.min()), float(y.max())} - {value})

    threads = [threading.Thread(target=work, args=(float(i),)) for i in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []
    assert cached_mebibytes() > 0


class Items(torch.utils.data.Dataset):
    def __init__(self):
        self.inherited = tensor(value=7.0)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        kept = cached_mebibytes()
        if index == 0:  # its buffer is then written over, in this process alone
            del self.inherited
        return kept, tensor(value=float(index))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_data_loaders_worker():
    items = Items()
    tensor()
    loader = torch.utils.data.DataLoader(items, None, num_workers=1, multiprocessing_context="fork")
    kept, results = zip(*loader, strict=True)
    assert kept[0] == cached_mebibytes() == 0
    assert [y.unique().tolist() for y in (*results, items.inherited)] == [[0], [1], [2], [7]]
