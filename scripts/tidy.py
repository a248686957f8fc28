"""clang-tidy over the build's sources, in parallel, skipping those that have passed unchanged."""

import functools
import hashlib
import json
import re
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from scripts import venv
from scripts.shell import BUILD, CACHE, JOBS, ROOT, output_of, say

PASSED = CACHE / "tidy"
EXTRA_FLAGS = (
    "-DHWY_COMPILE_ONLY_STATIC",  # every Highway target compiles the same text: check it once
    "-Wno-error",  # .clang-tidy decides what is an error
    "-Wno-unknown-warning-option",
    "-Wno-ignored-optimization-argument",
)
GCC_ONLY_FLAGS = (
    "-fschedule-insns",
    "-fsched-pressure",
    "--param=",
    "-fsanitize=",
    "-fno-sanitize",
)
# Parsing these is over half of the time for most files, so it is done once, as a Clang module.
COMMON_HEADERS = (
    "algorithm array atomic bit cmath cstddef cstdint cstdlib cstring filesystem functional limits "
    "map memory mutex numeric optional ostream span sstream stdexcept string variant vector"
)


@dataclass(frozen=True)
class Source:
    path: Path
    compiler: str
    flags: tuple[str, ...]


def check() -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    sources = _sources()
    with tempfile.TemporaryDirectory() as modules, ThreadPoolExecutor(JOBS) as pool:
        stamps = dict(zip(sources, pool.map(_stamp, sources), strict=True))
        changed = [source for source in sources if not stamps[source].exists()]
        say(f"clang-tidy on {len(changed)} of {len(sources)} files (the rest passed unchanged)")
        _describe_modules(Path(modules))
        found = pool.map(functools.partial(_findings, modules=Path(modules)), changed)
        for source, findings in zip(changed, found, strict=True):
            if findings is None:
                stamps[source].touch()
            else:
                print(findings, end="", flush=True)
    return all(stamp.exists() for stamp in stamps.values())


def _sources() -> list[Source]:
    sources = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        if path.is_relative_to(ROOT) and not path.is_relative_to(BUILD):
            compiler, *flags = shlex.split(entry["command"])
            if Path(compiler).name == "nvcc":
                continue  # the emulator's build has the same sources
            flags = [f for f in flags[: flags.index("-o")] if not f.startswith(GCC_ONLY_FLAGS)]
            sources[path] = Source(path, compiler, (*flags, *EXTRA_FLAGS))
    return list(sources.values())


def _stamp(source: Source) -> Path:
    """Returns the path of the file that records that this source has passed.

    Its name is a hash of everything that clang-tidy reads, and is the same in every clone.
    """
    rule = output_of([source.compiler, *source.flags, "-M", source.path], cwd=BUILD)
    included = [BUILD / name for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    configs = [folder / ".clang-tidy" for folder in source.path.parents]
    files = [*included, *filter(Path.exists, configs), venv.CONSTRAINTS]
    text = " ".join([str(source.path), *source.flags, *map(_digest, files)])
    return PASSED / hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


@functools.cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _describe_modules(folder: Path) -> None:
    for name, extra in (("common", []), ("tests", ["gtest/gtest.h"])):
        lines = [f"#include <{header}>\n" for header in (*COMMON_HEADERS.split(), *extra)]
        (folder / f"{name}.h").write_text("".join(lines))
        (folder / f"{name}.map").write_text(
            f'module {name} [system] {{ header "{name}.h" export * }}'
        )


def _findings(source: Source, modules: Path) -> str | None:
    """Returns clang-tidy's findings, or None if the file is clean.

    The Clang module is only a faster way to pass. A file that fails with it is checked without it.
    """
    name = "tests" if source.path.stem.endswith("_test") else "common"
    with_module = ["-fmodules", "-fno-implicit-module-maps", f"-fmodules-cache-path={modules}"]
    with_module += [f"-fmodule-map-file={modules / name}.map", "-include", f"{modules / name}.h"]
    if source.path.suffix != ".c" and _run(source, with_module) is None:
        return None
    return _run(source, [])


def _run(source: Source, flags: list[str]) -> str | None:
    # Headers of other projects are not ours to mend, wherever they are installed.
    ours = f"--header-filter=^{re.escape(str(ROOT))}/"
    command = [str(venv.BIN / "clang-tidy"), "--quiet", ours, str(source.path), "--", *source.flags]
    result = subprocess.run(
        [*command, *flags], cwd=BUILD, capture_output=True, text=True, check=False
    )
    return None if result.returncode == 0 else result.stdout or result.stderr
