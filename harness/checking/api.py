"""The functions that users call from Python to check a model: check, same and replay."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from gnncheck.options import Options, takes, validated
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import Counterexample, read_counterexamples
from gnncheck.reports.report import NothingTried, Report


@takes(Options)
def check(model: Any, **options: Unpack[Options]) -> Report:
    """Check a module or a plain function against the laws. The model itself is left untouched.

    ``assert gnncheck.check(model)`` is a complete test. Give ``example=(x, edge_index)`` or
    ``data=dataset`` if the arguments cannot be guessed, and ``laws=[...]`` to choose the laws.

    Raises:
        InputError: if the model cannot be called. The message names the option that helps.
    """
    return _reported(lambda: Checker(model, validated(options), Origin()).report())


@takes(Options)
def same(model: Any, other: Any, **options: Unpack[Options]) -> Report:
    """Check that two models give the same outputs, each on its own device, and give a Report."""
    if other is None:
        raise InputError("same needs two models, and the second is None")
    origin = Origin(building="# model, other = ... (your two models)")
    return _reported(lambda: Checker(model, validated(options), origin, other).report())


@takes(Options)
def replay(
    saved: Counterexample | Report | Path | str,
    model: Any,
    other: Any = None,
    **options: Unpack[Options],
) -> Report:
    """Run a counterexample again, or the first in a report or a file, and give a Report.

    The report is ``ok`` once the model no longer fails on it. ``other`` is the second model, for
    a counterexample from ``same``.
    """
    found = saved if isinstance(saved, Counterexample) else _first_counterexample(saved)
    return _reported(lambda: Checker(model, validated(options), Origin(), other).replay(found))


def _first_counterexample(saved: Report | Path | str) -> Counterexample:
    if isinstance(saved, Report):
        name = saved.subject
        found = [result.counterexample for result in saved if result.counterexample]
    else:
        name = str(saved)
        found = read_counterexamples(Path(saved))
    if not found:
        raise InputError(f"{name} has no counterexample")
    return found[0]


def _reported(work: Callable[[], Report]) -> Report:
    """The report that ``work`` gives, even if the budget runs out before any law is tried."""
    try:
        return work()
    except NothingTried as stopped:
        return stopped.report
