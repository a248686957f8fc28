"""Runs a program on an emulated processor with AVX-512: `python3 scripts/bochs.py PROGRAM ARGS`.

qemu has no AVX-512. Bochs has, but emulates a whole PC, so each run boots a Linux whose only files
are the program, a shell and their libraries. Its output and status come back over a serial port.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # CTest runs this by its path

from scripts.shell import CACHE, DevError, locked, output_of

PASSED_ON = ("OARLOCK_", "GTEST_", "EXPECTED_")  # how these environment variables start
LOADER = ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32")
# Bochs 2.7 misstates the size of the compacted register state, and Linux would then turn AVX off.
BOOT_OPTIONS = "console=ttyS0,115200 quiet loglevel=1 mitigations=off clearcpuid=xsaves,xsavec"
MACHINE = """
cpu: model=corei7_skylake_x, ips=1000000000
memory: guest=1024, host=1024
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
speaker: enabled=0
sound: driver=dummy
log: log
panic: action=fatal
"""
END = re.compile(r"^guest status (\d+)\n|Kernel panic", re.MULTILINE)


def main(program: str, *arguments: str) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _fill(folder / "root", Path(program).resolve(), arguments)
        _make_disc(folder)
        output = _boot(folder)
    end = END.search(output)
    if end is None or end[1] is None:
        raise DevError(f"the emulated machine stopped before {program} ended:\n{output}")
    print(output[: end.start()], end="")
    return int(end[1])


def _fill(root: Path, program: Path, arguments: Sequence[str]) -> None:
    logarithms = root.with_name("logarithms.so")
    source = Path(__file__).with_name("bochs_logarithms.c")
    output_of(["cc", "-O2", "-shared", "-fPIC", source, "-o", logarithms, "-lm"])
    for executable in (program, logarithms, Path("/bin/sh"), Path("/bin/mount")):
        for file in (str(executable), *re.findall(r"(/.+) \(0x", output_of(["ldd", executable]))):
            copy = root / file.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    for empty in ("proc", "tmp"):
        (root / empty).mkdir(exist_ok=True)
    lines = [
        "#!/bin/sh",
        "/bin/mount -t proc proc /proc",
        *(f"export {k}={shlex.quote(v)}" for k, v in os.environ.items() if k.startswith(PASSED_ON)),
        shlex.join(["export", f"LD_PRELOAD={logarithms}"]),
        # Lazy binding saves registers in the compacted form, which Bochs can fail to restore.
        "export LD_BIND_NOW=1",
        shlex.join([str(program), *arguments]),
        r"printf '\nguest status %d\n' $?",
        "read forever",  # Linux panics if its first process ends
    ]
    (root / "init").write_text("\n".join(lines))
    (root / "init").chmod(0o755)


def _make_disc(folder: Path) -> None:
    disc = folder / "disc"
    disc.mkdir()
    for file in LOADER:
        shutil.copy(file, disc)
    shutil.copy(_kernel(), disc / "linux")
    (disc / "isolinux.cfg").write_text(f"default /linux initrd=/files {BOOT_OPTIONS}\n")
    output_of(["sh", "-c", "find . | cpio -o -H newc > ../disc/files"], cwd=folder / "root")
    bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    output_of(["xorriso", "-as", "mkisofs", "-o", "disc.iso", *bootable, disc], cwd=folder)


def _kernel() -> Path:
    """Debian's, unpacked and not installed, which would change how this machine boots."""
    kernel = CACHE / "bochs-linux"
    with locked(kernel.with_suffix(".lock")), tempfile.TemporaryDirectory() as name:
        if not kernel.exists():
            folder = Path(name)
            needs = output_of(["apt-cache", "depends", "linux-image-cloud-amd64"])
            package = re.findall(r"Depends: (linux-image-\S+)", needs)[0]
            output_of(["apt-get", "download", package], cwd=folder)
            output_of(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder])
            shutil.move(next(folder.glob("boot/vmlinuz-*")), kernel)
    return kernel


def _boot(folder: Path) -> str:
    """Returns what the guest wrote."""
    (folder / "machine").write_text(MACHINE)
    (folder / "commands").write_text("continue\nquit\n")  # Debian's Bochs starts in its debugger
    console, output = folder / "console", ""
    console.touch()
    with (
        (folder / "errors").open("w") as errors,
        subprocess.Popen(
            ["bochs-bin", "-q", "-f", "machine", "-rc", "commands"],
            cwd=folder,
            env=os.environ | {"TERM": "dumb"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        ) as bochs,
    ):
        try:
            while not END.search(output):
                if bochs.poll() is not None:
                    return output + (folder / "errors").read_text(errors="replace")
                time.sleep(0.5)
                output = console.read_text(errors="replace")
        finally:
            bochs.kill()
    return output


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except DevError as error:
        sys.exit(f"bochs: {error}")
