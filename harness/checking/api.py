"""The functions that users call from Python to check, compare, record or describe a model.

The code for records, weight matching and equations is imported where it is used, so that a plain
check does not wait for it.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from gnncheck.checking.two_models import Other
from gnncheck.compare.shared_weights import MapFunction
from gnncheck.compare.weight_map import WeightMap
from gnncheck.inference.binding import bind
from gnncheck.loading.targets import names_a_record
from gnncheck.options import CallOptions, Options, takes, validated
from gnncheck.properties.engine.devices import quietly
from gnncheck.properties.engine.search import Status
from gnncheck.properties.laws.agreement import EQUIVALENT, SAME
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import Counterexample, read_counterexamples
from gnncheck.reports.report import NothingTried, Report

if TYPE_CHECKING:
    from gnncheck.equations.equation import Equation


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
def same(
    model: Any, other: Any, *, weight_map: MapFunction | None = None, **options: Unpack[Options]
) -> Report:
    """Check that two models give the same outputs, each on its own device, and give a Report.

    ``other`` may be the path of a record, whose weights the model is then given. If gnncheck
    cannot match them, ``weight_map`` turns the record's state dict into the model's.
    """
    if other is None:
        raise InputError("same needs two models, and the second is None")
    if names_a_record(other):
        from gnncheck.checking.recorded import RecordChecker

        against = partial(RecordChecker, Path(other), weight_map=weight_map)
        return _reported(lambda: against(model, validated(options), Origin()).report())
    if weight_map is not None:
        raise InputError("weight_map goes with a record, or with gnncheck.equivalent")
    origin = Origin(building="# model, other = ... (your two models)")
    return _reported(lambda: Checker(model, validated(options), origin, Other(other)).report())


@takes(Options)
def record(model: Any, path: Path | str, **options: Unpack[Options]) -> None:
    """Save a model's weights and outputs, for ``same(model, path)`` to compare with later.

    Raises:
        InputError: if the model cannot be recorded, or ``path`` holds a file that is no record.
    """
    from gnncheck.checking.recorded import RecordWriter, require_record_path

    require_record_path(Path(path))
    known = validated(options)
    known.pop("budget", None)  # Half a record is of no use.
    RecordWriter(model, known, Origin()).save(Path(path))


@takes(Options)
def equivalent(
    model: Any,
    reference: Any,
    *,
    weight_map: MapFunction | None = None,
    **options: Unpack[Options],
) -> Report:
    """Check that two models are one formula, whatever their weights, and give a Report.

    The weights are matched first, however they are named, ordered, fused or transposed. For a
    change of variables give ``weight_map``, a function from the reference's state dict to the
    model's. Each model gets the graph in its own format, and neither is changed.
    """
    if reference is None:
        raise InputError("equivalent needs two models, and the reference is None")
    origin = Origin(building="# model, other = ... (your model and the reference)")
    other = Other(reference, EQUIVALENT, weight_map)
    return _reported(lambda: Checker(model, validated(options), origin, other).report())


@takes(CallOptions)
def match_weights(model: Any, reference: Any, **options: Unpack[CallOptions]) -> WeightMap:
    """Give a function from the reference's state dict to the model's, which prints as plain torch.

    ``model.load_state_dict(weight_map(reference.state_dict()))`` ports a checkpoint.

    Raises:
        InputError: if the two differ, or no map of their weights can be found and confirmed.
    """
    from gnncheck.compare.pairing import Pair

    if reference is None:
        raise InputError("match_weights needs two models, and the reference is None")
    known = validated(options)
    binding = bind(model, known, other=reference).binding
    with quietly(0, binding.caller.device):
        weight_map = Pair(binding, seed=0).weight_map()

    # Matching saw only a few ordinary graphs, and a port must hold on all.
    result = equivalent(model, reference, weight_map=weight_map, **options)[EQUIVALENT.name]
    if result.counterexample is not None:
        raise InputError(f"the weights match, but the two models differ.\n{result}")
    if result.status is not Status.PASSED:
        raise InputError(f"the weights match, but the map could not be confirmed.\n{result}")
    return weight_map


@takes(Options)
def describe(model: Any, **options: Unpack[Options]) -> "Equation":
    """The equation that a model computes, as a paper would write it. The model is left untouched.

    It takes the options of ``check``, and passes over those that only concern laws. What is
    printed has agreed with the model on other graphs and weights.

    Raises:
        InputError: if the model cannot be called. The message names the option that helps.
    """
    from gnncheck.equations.describing import equation_of

    checked = validated(options)
    return equation_of(bind(model, checked), checked.get("seed") or 0)


@takes(Options)
def replay(
    saved: Counterexample | Report | Path | str,
    model: Any,
    other: Any = None,
    *,
    weight_map: MapFunction | None = None,
    **options: Unpack[Options],
) -> Report:
    """Run a counterexample again, or the first in a report or a file, and give a Report.

    The report is ``ok`` once the model no longer fails on it. ``other`` is the second model, for
    a counterexample from ``same`` or ``equivalent``. Give the latter's ``weight_map`` too.
    """
    found = saved if isinstance(saved, Counterexample) else _first_counterexample(saved)
    law = EQUIVALENT if found.law == EQUIVALENT.name else SAME
    second = None if other is None else Other(other, law, weight_map)
    return _reported(lambda: Checker(model, validated(options), Origin(), second).replay(found))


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
