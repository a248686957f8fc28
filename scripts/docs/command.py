"""The reference's page for the `oarlock` command, from its parser."""

import argparse
import runpy

from scripts.docs.page import Page, markdown
from scripts.shell import ROOT

SOURCE = "python/oarlock/_arguments.py"


def page() -> Page:
    # Importing the file as a part of its package would need a build.
    parser = runpy.run_path(str(ROOT / SOURCE))["parser"]("")
    (commands,) = [a.choices for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    text = f"`oarlock` and `python -m oarlock` are the same.\n\n{_flags(parser)}"
    for command in commands.values():
        text += f"## {command.prog}\n\n```\n{command.format_usage()}```\n\n"
        text += f"{markdown(command.description)}\n\n{_flags(command)}"
    anchors = {command.prog: command.prog.replace(" ", "-") for command in commands.values()}
    return Page("command", "The oarlock command", text, {SOURCE: anchors})


def _flags(parser: argparse.ArgumentParser) -> str:
    rows = ""
    for action in parser._actions:
        if action.help and action.dest != "help":
            value = action.metavar or " or ".join(action.choices or ())
            name = f"{' '.join(action.option_strings)} {value}".strip()
            rows += f"| `{name}` | {markdown(action.help)} |\n"
    return f"| Argument | Meaning |\n|---|---|\n{rows}\n" if rows else ""
