"""Which releases of each framework Oarlock works with."""

import importlib
import re

# The oldest release that each front end works with, as in pyproject.toml.
OLDEST = {"torch": (2, 8), "transformers": (5, 0), "paddle": (3, 3)}
# Later releases work too, but get none of the shortcuts that rely on PyTorch's memory layout or on
# its private allocator. Raise this after comparing the new c10/core/StorageImpl.h, and the DataPtr
# in it, with python/binding/torch_storage.cc.
NEWEST_INSPECTED_TORCH = (2, 16)


def release_of(version: str) -> tuple[int, ...]:
    """Only the first two numbers count, so a release's previews and vendors' builds go with it."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def require(front_end: str, framework: str) -> None:
    """Import the framework, and raise ImportError if it is too old."""
    version = str(importlib.import_module(framework).__version__)
    found = release_of(version)
    major, minor = oldest = OLDEST[framework]
    # Paddle calls itself 0.0.0 when it is built from source.
    if any(found) and found < oldest:
        raise ImportError(
            f"{front_end}: expected {framework} {major}.{minor} or later, got {version}",
            name=framework,
        )
