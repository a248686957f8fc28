"""Stops pytest at a device error, and says where a new process should go on. See resume.py."""

from collections.abc import Generator

import pytest
import torch


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--skip", type=int, default=0, help="leave out the first N selected tests")


@pytest.hookimpl(trylast=True)  # after -k has made its selection
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    del items[: config.getoption("skip")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(
    item: pytest.Item, nextitem: pytest.Item | None
) -> Generator[None, object, object]:
    result = yield
    try:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    except RuntimeError:
        done = item.config.getoption("skip") + item.session.items.index(item) + 1
        advice = f"; go on with --skip={done}" if nextitem else ""
        item.session.shouldfail = f"DEVICE ERROR in {item.name}{advice}"
    return result
