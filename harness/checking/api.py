"""The functions that users call from Python."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from gnncheck.checking.checker import Checker, Origin, Settings
from gnncheck.checking.counterexample import Counterexample, read_counterexamples
from gnncheck.checking.report import Report
from gnncheck.options import Options
from gnncheck.reference.errors import InputError


def check(model: Any, **options: Any) -> Report:
    """Check a module or a plain function against the laws. The model itself is left untouched.

    Args:
        laws: the names of the laws to check, in place of the default ones.
        seed: the same seed gives the same report.
        expected_failures: a reason for each law that is known to fail.
        store: a folder in which counterexamples are saved, and tried first the next time.
        features, edge_features, inputs, output, domain, example, data, call, transform, device,
        training, hops, positions, fresh: how to call the model. See ``gnncheck.options.Options``.

    Raises:
        InputError: if the model cannot be called. The message names the option that helps.
    """
    return Checker(model, *divide(options), Origin()).report()


def same(model: Any, other: Any, **options: Any) -> Report:
    """Check that two models agree, each on its own device. Takes the options of ``check``."""
    if other is None:
        raise InputError("same needs two models, and the second is None")
    origin = Origin(building="# model, other = ... (your two models)")
    return Checker(model, *divide(options), origin, other).report()


def replay(
    saved: Counterexample | Report | Path | str, model: Any, other: Any = None, **options: Any
) -> Report:
    """Run a counterexample, or the first in a report or file, with the options of ``check``."""
    if not isinstance(saved, Counterexample):
        if isinstance(saved, Report):
            found = [result.counterexample for result in saved if result.counterexample]
        else:
            found = read_counterexamples(Path(saved))
        if not found:
            raise InputError(f"{getattr(saved, 'subject', saved)} has no counterexample")
        saved = found[0]
    return Checker(model, *divide(options), Origin(), other).replay(saved)


def divide(given: Mapping[str, Any]) -> tuple[Options, Settings]:
    """Sort keyword arguments into how to call the model, and what to check."""
    calling, checking = ({each.name for each in fields(kind)} for kind in (Options, Settings))
    if unknown := given.keys() - calling - checking:
        known = ", ".join(sorted(calling | checking))
        raise InputError(f"unknown option {', '.join(sorted(unknown))}. The options are: {known}")
    set_ = {name: value for name, value in given.items() if value is not None}
    return Options(**{n: v for n, v in set_.items() if n in calling}), Settings(
        **{n: v for n, v in set_.items() if n in checking}
    )
