"""`pytest --simulate-triton=sm_90a` runs a suite's Triton and Gluon launches in the simulator.

pytest loads this wherever Warpwright is installed, so it imports nothing more until it is asked.
"""

from collections.abc import Generator
from contextlib import ExitStack
from types import TracebackType
from typing import Any

import pytest

import warpwright as ww

_MARK = "simulate_triton"
_PLUMBING = ("triton", "warpwright")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite the assertions of the whole package that a plugin comes in.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("warpwright")

    group = parser.getgroup("warpwright")
    group.addoption(
        "--simulate-triton",
        metavar="TARGET",
        help="run Triton and Gluon launches in Warpwright's simulator, as on a GPU such as sm_90a",
    )
    group.addoption(
        "--simulate-configs",
        metavar="N",
        type=lambda text: text if text == "all" else int(text),
        help="how many of each autotuner's configurations to check, or 'all'",
    )
    group.addoption(
        "--simulate-ignore",
        metavar="FINDING",
        action="append",
        help="leave out the findings of this name; may be given several times",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py, since libraries ask about the GPU as they are imported."""
    if options := _options(early_config.known_args_namespace):
        stack = ExitStack()
        early_config.add_cleanup(stack.close)
        try:
            stack.enter_context(ww.simulate_triton(**options))
        except ww.Error as error:
            raise pytest.UsageError(str(error)) from None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARK}(**options): under --simulate-triton, this test's own options for it"
    )


def pytest_report_header(config: pytest.Config) -> list[str]:
    target = config.option.simulate_triton
    return [f"warpwright: Triton's launches are simulated for {target}"] if target else []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    with ExitStack() as stack:
        if (options := _options(item.config.option)) and (mark := item.get_closest_marker(_MARK)):
            stack.enter_context(ww.simulate_triton(**options | dict(mark.kwargs)))
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Ends a finding's traceback at the user's launch."""
    failure = call.excinfo
    if item.config.option.simulate_triton and failure and failure.errisinstance(ww.KernelError):
        launch = failure.tb
        entry: TracebackType | None = launch
        while entry is not None:
            if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
                launch = entry
            entry = entry.tb_next
        launch.tb_next = None
        call.excinfo = pytest.ExceptionInfo.from_exception(failure.value)
    return (yield)


def _options(given: Any) -> dict[str, Any]:
    if given.simulate_triton is None:
        return {}
    options = {
        "target": given.simulate_triton,
        "configs": given.simulate_configs,
        "ignore": given.simulate_ignore,
    }
    return {name: value for name, value in options.items() if value is not None}
