"""Starts ranks with torchrun, on the loopback interface alone. The tests use this too.

torchrun's own store would listen on every interface, so the ranks meet through files.
"""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch.distributed as dist


def launch(ranks: int, folder: Path, *program: str, timeout: float | None = None) -> None:
    """Runs `program`, a script or "-m" and a module, with one thread for each rank."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),  # the ranks can import what the caller can
        "RANKS_FOLDER": str(folder),
    }
    command = [sys.executable, "-m", __name__, f"--nproc-per-node={ranks}"]
    command += ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    command += [f"--rdzv-endpoint={folder / 'agent'}", f"--log-dir={folder}", *program]
    with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2]) as torchrun:
        try:
            status = torchrun.wait(timeout)
        finally:
            torchrun.terminate()  # unlike a kill, this lets it end its ranks
    if status != 0:
        raise subprocess.CalledProcessError(status, command)


def join(timeout: float = 600) -> Path:
    """In a rank, makes the default group. Returns the launch's folder."""
    folder = Path(os.environ["RANKS_FOLDER"])
    dist.init_process_group(
        "gloo",
        init_method=(folder / "ranks").as_uri(),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=timedelta(seconds=timeout),
    )
    return folder


if __name__ == "__main__":
    from torch.distributed import run

    # It would bind every interface to find a port for MASTER_PORT, which these ranks do not use.
    with mock.patch("torch.distributed.elastic.rendezvous.api.get_free_port", lambda: 1):
        run.main()
