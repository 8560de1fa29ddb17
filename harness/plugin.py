"""The pytest plugin. It is loaded by every pytest run, so it imports next to nothing."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import cast

import pytest

#: The configuration of each pytest run in this process, the innermost last.
active: list[pytest.Config] = []
#: The advice from checks in the running test. It is attached to the test's report, so that it
#: reaches the summary even from a pytest-xdist worker.
pending_advice: list[str] = []
_ADVICE = "gnncheck advice"


class ItemMaker(ABC):
    """A value in a test module that makes its own pytest items."""

    @abstractmethod
    def items(self, parent: pytest.Collector, name: str) -> list[pytest.Item]:
        """The items for the value called ``name``."""


def pytest_pycollect_makeitem(
    collector: pytest.Collector, name: str, obj: object
) -> list[pytest.Item] | None:
    # isinstance is avoided, since on a lazy proxy object it would run the proxy's code.
    if not issubclass(type(obj), ItemMaker):
        return None
    return cast(ItemMaker, obj).items(collector, name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows in full each report behind a failed ``assert``, of which pytest keeps only a line."""
    outcome = yield
    module = sys.modules.get("gnncheck.reports.report")
    if module is not None and call.excinfo is not None and call.excinfo.type is AssertionError:
        # pytest keeps the parts of an assertion among the variables of its frame.
        variables = call.excinfo.traceback[-1].locals.values()
        reports = {id(each): each for each in variables if issubclass(type(each), module.Report)}
        outcome.sections += [("gnncheck", str(each)) for each in reports.values() if not each.ok]
    return outcome


def pytest_runtest_teardown(item: pytest.Item) -> None:
    for line in pending_advice:
        item.user_properties.append((_ADVICE, line))
    pending_advice.clear()


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = [report for group in terminalreporter.stats.values() for report in group]
    lines = [f"{report.nodeid}: {line}" for report in reports for line in _advice_in(report)]
    if lines:
        terminalreporter.section(_ADVICE, yellow=True)
        terminalreporter.line("\n".join(sorted(lines)))


def _advice_in(report: object) -> Iterator[str]:
    """The lines of advice that are attached to a test's report."""
    # Other projects' tests put anything among a report's properties, and not only pairs.
    for entry in getattr(report, "user_properties", None) or ():
        is_pair = isinstance(entry, tuple | list) and len(entry) == 2
        if is_pair and isinstance(entry[0], str) and entry[0] == _ADVICE:
            yield entry[1]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gnncheck")
    group.addoption(
        "--gnncheck-device", metavar="DEVICE", help="run gnncheck on cpu, cuda or cuda:N"
    )
    group.addoption("--gnncheck-seed", metavar="N", type=int, help="seed gnncheck's searches")
    profiles = ("quick", "default", "thorough")
    group.addoption(
        "--gnncheck-profile", choices=profiles, help="how hard to search laws and claims"
    )
    group.addoption(
        "--gnncheck-with",
        metavar="COMPONENT=TARGET",
        action="append",
        help="run the claims that use a component on your own",
    )


def pytest_configure(config: pytest.Config) -> None:
    active.append(config)
    config.add_cleanup(active.pop)  # type: ignore[arg-type]
    device = config.getoption("gnncheck_device")
    if device is not None:
        _require_device(device)


def _require_device(device: str) -> None:
    from gnncheck.properties.engine.devices import resolve_device
    from gnncheck.reference.errors import InputError

    try:
        resolve_device(device)
    except InputError as error:
        raise pytest.UsageError(f"--gnncheck-device: {error}") from None
