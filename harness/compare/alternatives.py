"""Other ways to call two compared models, where inference had to guess.

One call cannot show which way round an adjacency matrix goes, or which of two outputs of one shape
is which. The way in which the two models agree is taken to be the right one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

from gnncheck.compare.inputs import beyond_the_domain, in_the_domain
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Padded
from gnncheck.generators.spec.matrix_kinds import Adjacency
from gnncheck.properties.engine.findings import attempt_alone, is_sound
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.torch_model import TorchModel

_GRAPHS_TRIED = 4


class Alternative(NamedTuple):
    """``apply`` changes the bindings in place, and ``note`` tells the user of that."""

    note: str
    apply: Callable[[], None]

    def undo(self) -> None:
        self.apply()  # Transposing and exchanging are their own inverses.


def alternative_calls(model: Binding) -> Iterator[Alternative]:
    """Each change worth trying: to transpose one side's matrix, or to exchange two outputs."""
    other = model.other
    assert other is not None
    # No call shows whether the rows of a matrix send or receive, which an edge list does fix.
    with_matrix = [
        each for each in (model, other) if any(map(_is_adjacency, each.caller.spec.fields))
    ]
    if len(with_matrix) == 1:
        [binding] = with_matrix
        note = f"{binding.name} was given its adjacency matrix transposed, which is how they agree"
        yield Alternative(note, partial(_transpose_adjacency, binding))

    fields = other.caller.spec.outputs
    for first, second in combinations(fields, 2):
        is_paired_by_name = all(other.output_names[path] == path for path in (first, second))
        one, another = fields[first], fields[second]
        is_alike = one.rows == another.rows and one.shape == another.shape
        if is_alike and not is_paired_by_name:
            note = f"{other.name}'s {first} and {second} were compared in the other order"
            yield Alternative(note, partial(_exchange_outputs, model, first, second))


def call_as_they_agree(model: Binding, seed: int) -> None:
    """For two models that share their weights already: applies an alternative, if they need it."""
    alternatives = list(filter(None, [plain_edges(model), *alternative_calls(model)]))
    if not alternatives:
        return
    # Graphs beyond the domain tell more ways apart, but the two need not agree there at all.
    for inputs in (beyond_the_domain(model, seed), in_the_domain(model, seed)):
        graphs = [graph for graph, form in inputs if not form][:_GRAPHS_TRIED]  # The usual call.
        if _agree(model, graphs):
            return
        for alternative in alternatives:
            alternative.apply()
            if _agree(model, graphs):
                model.notes.append(alternative.note)
                return
            alternative.undo()


def _agree(binding: Binding, graphs: Sequence[Graph]) -> bool:
    """Whether the two models agree on all the graphs that both run on. False if there are none."""
    model = TorchModel(binding, Setup(paired=True, perturbation_seed=1, dropout=False))
    agreements = []
    for graph in graphs:
        mine, theirs = attempt_alone(model, graph), attempt_alone(model.other(), graph)
        if is_sound(mine) and is_sound(theirs):
            agreements += [ROUGHLY.agree(mine[path].values, theirs[path].values) for path in mine]
    return bool(agreements) and all(agreements)


def plain_edges(model: Binding) -> Alternative | None:
    """The change that gives a plain adjacency matrix to the one side that asks for edges, if any.

    Such a layer may accept the example's normalised matrix too. But it usually normalises by
    itself, and would then do so twice.
    """
    assert model.other is not None
    asking = [each for each in (model, model.other) if each.asks_for_edges]
    if len(asking) != 1:
        return None
    [binding] = asking
    kinds = [field.kind for field in binding.caller.spec.fields if _is_adjacency(field)]
    if len(kinds) != 1 or not isinstance(kinds[0], Adjacency) or kinds[0] == Adjacency():
        return None

    def exchanged(path: str, leaf: Any) -> Any:
        if not _is_adjacency(leaf):
            return leaf
        return replace(leaf, kind=kinds[0] if leaf.kind == Adjacency() else Adjacency())

    note = f"{binding.name} asks for edges, so its matrix has no added loops and is not normalised"
    return Alternative(note, partial(_change_inputs, binding, exchanged))


def _is_adjacency(field: Any) -> bool:
    is_matrix = isinstance(field, Field) and field.rows == Level.PAIR and field.kind.shows_edges
    return is_matrix and field.type is None and field.sides[0] == field.sides[1]


def _transpose_adjacency(binding: Binding) -> None:
    def transposed(path: str, leaf: Any) -> Any:
        if not _is_adjacency(leaf):
            return leaf
        usual = (0, 1, 2) if isinstance(leaf.layout, Padded) else (0, 1)
        *batch, rows, columns = leaf.axes or usual
        axes = (*batch, columns, rows)
        return replace(leaf, axes=None if axes == usual else axes)

    _change_inputs(binding, transposed)


def _change_inputs(binding: Binding, change: Callable[[str, Any], Any]) -> None:
    for form in (binding, *binding.forms.values()):
        form.caller = replace(form.caller, spec=form.caller.spec.with_inputs(change))


def _exchange_outputs(model: Binding, first: str, second: str) -> None:
    exchanged = {first: second, second: first}
    for form in (model, *model.forms.values()):
        assert form.other is not None
        names = form.other.output_names
        form.other.output_names = {exchanged.get(own, own): path for own, path in names.items()}
