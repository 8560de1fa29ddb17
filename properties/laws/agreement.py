"""Laws that compare a model with a second one."""

from collections.abc import Sequence

from gnncheck.properties.engine.findings import Comparison, Finding, attempt, is_sound
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.reference.graphs.graph import Graph


def _same(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [first] = attempt(lambda: model(graphs))
    [second] = attempt(lambda: model.other()(graphs))
    # A comparison is undecided if its first side is unsound, and here neither model comes first.
    if not is_sound(first) and is_sound(second):
        return [Comparison(second, first, lambda: "the two are shown in the other order")]
    return [Comparison(first, second)]


def _needs_other(model: Model) -> str | None:
    if not model.traits.has_other:
        return "it compares two models: use gnncheck.same, or --same"
    return None


SAME = Law(
    name="same",
    statement="Two models agree.",
    check=_same,
    cause="other weights, or another convention for self-loops, direction or normalisation",
    labels=("first", "second"),
    needs=(_needs_other,),
    default=False,
    culprit=None,
)
