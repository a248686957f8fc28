"""The head on a bfloat16 kernel. A process chooses one once, so the checks run in a new process."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from oarlock import _core


def test_on_this_machines_kernel_or_the_emulated_one():
    checks = Path(__file__).with_name("bfloat16_checks.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(checks)],
        env=os.environ | {"OARLOCK_CPU_MATMUL": _core.bfloat16_kernel() or "emulated"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("in_pairs", [False, True])
def test_pytorchs_tile_kernel_is_what_the_stand_in_says(in_pairs):
    """The C++ tests run on a stand-in. This holds the real kernel to the same reading."""
    library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
    if not hasattr(library, "torch_cpublas_brgemm"):
        pytest.skip("this PyTorch has no tile kernel")
    if in_pairs and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("it takes pairs only on a processor with bfloat16 instructions")
    m, n, k, left_stride = 96, 32, 64, 544
    left = torch.randint(-9, 9, (m, left_stride)).bfloat16()
    right = torch.randint(-9, 9, (k, n)).bfloat16()
    packed = right.view(k // 2, 2, n).transpose(1, 2).contiguous() if in_pairs else right
    sums = torch.full((m, n), torch.nan)
    bfloat16, float32 = library.aoti_torch_dtype_bfloat16(), library.aoti_torch_dtype_float32()
    status = library.torch_cpublas_brgemm(
        *map(ctypes.c_int64, (m, n, k, left_stride, n, n)),
        *(bfloat16, bfloat16, float32, False),
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in (left, packed, sums)),
        in_pairs,
    )
    assert (status, library.torch_cpublas_brgemm_release(in_pairs)) == (0, 0)
    assert torch.equal(sums, left[:, :k].float() @ right.float())
