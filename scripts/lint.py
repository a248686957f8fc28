"""`./dev lint`: generated files, formatting, clang-tidy, ruff, mypy and actionlint."""

from scripts import build, system, tidy, venv
from scripts.generate import generate
from scripts.shell import CACHE, ROOT, passes, say

CPP_FOLDERS = (
    "include",
    "src",
    "python",
    "tests",
    "examples",
    "bench",
    "tools",
    "plugins",
    "cmake",
)
CPP_SUFFIXES = (".h", ".hpp", ".inc", ".c", ".cc", ".cl", ".cu", ".cuh")


def lint(fix: bool) -> dict[str, bool]:
    """Returns whether each check passed. `fix` first applies what formatters and ruff can mend."""
    say("generated files")
    results = {"generated files": generate(write=fix)}
    venv.install(venv.ENGINES)
    build.refresh_compile_commands()
    # mypy reads the types of everything that the code imports.
    venv.install([*venv.LINTERS, *venv.FRAMEWORKS, *venv.PEERS, *venv.DOCS, "pytest"])
    cpp_files = [
        str(path.relative_to(ROOT))
        for folder in CPP_FOLDERS
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in CPP_SUFFIXES
    ]
    checks = {
        "clang-format": ["clang-format", *(["-i"] if fix else ["-n", "-Werror"]), *cpp_files],
        "ruff format": ["ruff", "format", "--quiet", *([] if fix else ["--diff"])],
        "ruff check": ["ruff", "check", "--quiet", *(["--fix"] if fix else [])],
        "mypy": ["mypy", "--no-error-summary", f"--cache-dir={CACHE / 'mypy'}"],
    }
    if system.conda() is None:
        say("the workflows are not checked: actionlint needs micromamba, mamba or conda")
    else:
        actionlint = str(system.from_conda_forge("actionlint") / "bin" / "actionlint")
        checks["actionlint"] = [actionlint, *map(str, ROOT.glob(".github/workflows/*.yml"))]
    env = venv.environment()
    del env["PYTHONPATH"]  # mypy checks the sources, not the build's links to them
    for name, command in checks.items():
        say(name)
        results[name] = passes(command, env)
    results["clang-tidy"] = tidy.check()
    return results
