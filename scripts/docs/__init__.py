"""`./dev docs`: builds the manual and its API reference as a site. mkdocs.yml has the settings."""

from scripts import venv
from scripts.shell import ROOT, passes, say


def docs() -> bool:
    """Returns whether the site was built. A broken link or a page outside the navigation fails."""
    venv.install(venv.DOCS)
    env = venv.environment() | {"NO_MKDOCS_2_WARNING": "1"}  # the versions are pinned
    built = passes([venv.PYTHON, "-m", "mkdocs", "build"], env)
    if built:
        say(f"open {ROOT / 'build' / 'site' / 'index.html'}")
    return built
