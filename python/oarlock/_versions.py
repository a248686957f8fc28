"""The oldest release of each framework that its front end works with, as in pyproject.toml."""

import importlib
import re

OLDEST = {"torch": (2, 8), "transformers": (5, 0), "paddle": (3, 3)}


def require(front_end: str, framework: str) -> None:
    """Import the framework, and raise ImportError if it is too old.

    Only the first two numbers count, so a release's previews and vendors' builds pass with it.
    """
    version = str(importlib.import_module(framework).__version__)
    found = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    major, minor = oldest = OLDEST[framework]
    # Paddle calls itself 0.0.0 when it is built from source.
    if any(found) and found < oldest:
        raise ImportError(
            f"{front_end}: expected {framework} {major}.{minor} or later, got {version}",
            name=framework,
        )
