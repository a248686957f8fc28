"""System packages, through apt, and those that Debian lacks, from conda-forge."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from scripts.shell import CACHE, DevError, MissingToolError, locked, run, say


def install(packages: Sequence[str]) -> None:
    """Installs Debian packages, saying so first."""
    if not packages:
        return
    names = " ".join(packages)
    if shutil.which("apt-get") is None:
        raise DevError(
            f"missing {names}, and this system has no apt. Install the same from its package "
            "manager or from conda-forge, then run this again."
        )
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if sudo and shutil.which("sudo") is None:
        raise DevError(
            f"missing {names}. Run `apt-get install {names}` as root, then run this again."
        )
    say(f"installing system packages with {'sudo ' if sudo else ''}apt-get: {names}")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    try:
        run([*apt, "update"])
    except DevError:
        say("some package lists are out of date; trying with those at hand")
    run([*apt, "-o", "DPkg::Lock::Timeout=120", "install", "--no-install-recommends", *packages])


def conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def from_conda_forge(package: str, platform: str = "", update: bool = False) -> Path:
    """Returns a prefix that has the package, for this machine or a platform such as win-64."""
    prefix = CACHE / "-".join(filter(None, [*package.split("="), platform]))
    with locked(CACHE / f"{prefix.name}.lock"):
        exists = any(prefix.glob(f"conda-meta/{package.split('=', maxsplit=1)[0]}-*.json"))
        if exists and not update:
            return prefix
        if (program := conda()) is None:
            raise MissingToolError(f"conda-forge's {package} needs micromamba, mamba or conda")
        options = ["--quiet", "--yes", "--override-channels", "-c", "conda-forge"]
        options += ["--platform", platform] if platform else []
        try:
            run([program, "update" if exists else "create", "--prefix", prefix, *options, package])
        except DevError as error:
            raise MissingToolError(str(error)) from error
    return prefix


def newest_highway() -> Path:
    """Returns the folder of its CMake files. We use only its headers, so it suits any system."""
    prefix = from_conda_forge("libhwy", update=True)
    say(f"using {next(prefix.glob('conda-meta/libhwy-*.json')).stem}")
    return prefix / "lib" / "cmake" / "hwy"


def offer(program: str, package: str) -> bool:
    """Tries to provide a program that we can do without. Returns whether it is there."""
    if shutil.which(program) is None and shutil.which("apt-get") is not None:
        try:
            install([package])
        except DevError as error:
            say(f"going on without {program}: {error}")
    return shutil.which(program) is not None
