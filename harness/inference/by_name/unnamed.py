"""Second thoughts on arguments that had no known name and no example, and merely ran."""

from dataclasses import replace
from functools import partial
from typing import Any

from gnncheck.encode.arguments import Encoder
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Category, Scalar
from gnncheck.inference.example.leaves import Example
from gnncheck.inference.example.pointers import is_category
from gnncheck.inference.example.watching import Watcher
from gnncheck.inference.names import role_of
from gnncheck.inference.trials import SIZES, Trials


def reconsidered(spec: Spec, trials: Trials) -> Spec:
    """The spec with its blind guesses corrected, or marked as doubtful.

    An array that the model only indexes runs with any number of rows, and with any numbers. So node
    features become graph features if those run too, and categories get a doubt unless the model
    looks them up in a table or is not seen to use them.
    """
    for name, part in spec.inputs.items():
        if not isinstance(part, Field) or part.guess is None or role_of(name) is not None:
            continue
        if isinstance(part.kind, Scalar) and part.rows == Level.NODE and spec.marks_graphs:
            per_graph = _with(spec, name, replace(part, rows=Level.GRAPH))
            graphs = [trials.graph(per_graph, size) for size in SIZES]
            has_features = len(spec.fields_of(Scalar, Level.NODE)) > 1
            if has_features and trials.successes(per_graph, [graphs]):
                spec = per_graph
        elif isinstance(part.kind, Category) and not _is_looked_up_or_unused(spec, name, trials):
            doubt = (
                f"{name} was given categories, but may hold numbers of nodes or edges. Give one "
                f"real call with example=. If they are categories, say "
                f"inputs={{{name!r}: '{part.rows}_category'}}."
            )
            spec = _with(spec, name, replace(part, guess=Guess(part.guess.reason, doubt)))
    return spec


def _with(spec: Spec, name: str, part: Any) -> Spec:
    return replace(spec, inputs={**spec.inputs, name: part})


def _is_looked_up_or_unused(spec: Spec, name: str, trials: Trials) -> bool:
    example = Example(Encoder(spec, trials.floats).arguments([trials.graph(spec, SIZES[0])]), {})
    uses = Watcher(example, partial(trials.run_raw, positional=spec.positional))().uses
    [leaf] = [leaf for leaf in example.leaves if leaf.path == name]
    leaf.uses = uses[leaf]
    return is_category(leaf) or not leaf.uses
