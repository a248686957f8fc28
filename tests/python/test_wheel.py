"""The wheel holds everything that the package needs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import oarlock

ROOT = Path(__file__).parents[2]


@pytest.mark.full
def test_wheel(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-build-isolation", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob(f"oarlock-{oarlock.__version__}-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"oarlock/py.typed", "oarlock/_core.pyi"} <= set(archive.namelist())

    # NumPy is linked in, so that nothing is downloaded.
    scripts = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    run(*pip, "--python", scripts / "python", "install", "--no-deps", "--no-index", wheel)
    (site,) = scripts.parent.glob("lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site / part.name).symlink_to(part)

    assert run(scripts / "oarlock", "info").startswith(f"Oarlock {oarlock.__version__}")
    source = "import numpy, oarlock; print(oarlock.softmax(numpy.zeros(2)))"
    assert run(scripts / "python", "-c", source) == "[0.5 0.5]\n"
