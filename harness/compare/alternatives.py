"""Other ways to call two compared models, where inference had to guess.

Inference cannot always tell how a model wants to be called. It may not know which way round an
adjacency matrix goes, whether that matrix should be normalised, or which of two outputs of one
shape is which. An ``Alternative`` changes one such guess. If the two models agree only after the
change, then the change is taken to be right.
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
    """``apply`` changes the bindings in place, and ``note`` tells the user of the change."""

    note: str
    apply: Callable[[], None]

    def undo(self) -> None:
        self.apply()  # Each alternative swaps two things, so applying it again swaps them back.


def alternative_calls(model: Binding) -> Iterator[Alternative]:
    """The changes that transpose one model's adjacency matrix, or that exchange two outputs."""
    other = model.other
    assert other is not None
    # An edge list says which node sends, but a matrix may have the senders in its rows or in its
    # columns. That guess matters only if the other model takes an edge list. If both models take a
    # matrix, they should agree on the very same matrix.
    with_matrix = [each for each in (model, other) if _adjacency_fields(each)]
    if len(with_matrix) == 1:
        [binding] = with_matrix
        note = f"{binding.name} was given its adjacency matrix transposed, which is how they agree"
        yield Alternative(note, partial(_transpose_adjacency, binding))

    fields = other.caller.spec.outputs
    # For the path of each of the other's outputs, the path of the model's that it is compared with.
    compared_with = other.output_names
    for first, second in combinations(fields, 2):
        have_equal_paths = compared_with[first] == first and compared_with[second] == second
        one, another = fields[first], fields[second]
        could_be_confused = one.rows == another.rows and one.shape == another.shape
        if could_be_confused and not have_equal_paths:  # Outputs with equal paths were no guess.
            note = f"{other.name}'s {first} and {second} were compared in the other order"
            yield Alternative(note, partial(_exchange_outputs, model, first, second))


def unnormalised_adjacency(model: Binding) -> Alternative | None:
    """The change that gives one of the two models a plain 0/1 matrix in place of a normalised one.

    A PyG layer calls its argument ``edge_index``, and yet accepts a sparse matrix there. So it runs
    on the normalised matrix in the user's example, which was meant for the other model. But such a
    layer usually normalises by itself, and would then do so twice.

    The result is None unless exactly one model has such an argument, and gets such a matrix.
    """
    assert model.other is not None
    taking_edge_index = [each for each in (model, model.other) if each.asks_for_edges]
    if len(taking_edge_index) != 1:
        return None
    [binding] = taking_edge_index
    fields = _adjacency_fields(binding)
    if len(fields) != 1:
        return None
    present, plain = fields[0].kind, Adjacency()
    if not isinstance(present, Adjacency) or present == plain:
        return None

    def swap_kind(field: Field) -> Field:
        return replace(field, kind=present if field.kind == plain else plain)

    note = f"{binding.name} asks for edges, so its matrix has no added loops and is not normalised"
    return Alternative(note, partial(_change_adjacency, binding, swap_kind))


def switch_to_call_that_agrees(model: Binding, seed: int) -> None:
    """Apply an alternative if that makes the models agree. They must already share weights."""
    alternatives = list(filter(None, [unnormalised_adjacency(model), *alternative_calls(model)]))
    if not alternatives:
        return
    # Directed graphs come first, even if the domain has none: only they show a transposed matrix.
    # The models need not agree outside the domain, so its own graphs are the second choice.
    for inputs in (beyond_the_domain(model, seed), in_the_domain(model, seed)):
        in_usual_form = [graph for graph, form in inputs if not form]
        graphs = in_usual_form[:_GRAPHS_TRIED]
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
        if is_sound(mine) and is_sound(theirs):  # Neither raised, or gave a NaN.
            agreements += [ROUGHLY.agree(mine[path].values, theirs[path].values) for path in mine]
    return bool(agreements) and all(agreements)


def _adjacency_fields(binding: Binding) -> list[Field]:
    return [field for field in binding.caller.spec.fields if _is_adjacency(field)]


def _is_adjacency(field: Any) -> bool:
    """Whether this is a square matrix of all the graph's edges, and so can be transposed."""
    is_matrix = isinstance(field, Field) and field.rows == Level.PAIR and field.kind.shows_edges
    if not is_matrix or field.type is not None:
        return False
    nodes_of_rows, nodes_of_columns = field.sides  # These differ in a bipartite graph.
    return bool(nodes_of_rows == nodes_of_columns)


def _transpose_adjacency(binding: Binding) -> None:
    def transposed(field: Field) -> Field:
        usual_axes = (0, 1, 2) if isinstance(field.layout, Padded) else (0, 1)
        *batch, rows, columns = field.axes or usual_axes
        axes = (*batch, columns, rows)
        return replace(field, axes=None if axes == usual_axes else axes)

    _change_adjacency(binding, transposed)


def _change_adjacency(binding: Binding, change: Callable[[Field], Field]) -> None:
    """Apply the change to each adjacency matrix in the model's spec, in every form of the call."""

    def change_if_adjacency(path: str, part: Any) -> Any:
        return change(part) if _is_adjacency(part) else part

    for form in (binding, *binding.forms.values()):
        form.caller = replace(form.caller, spec=form.caller.spec.with_inputs(change_if_adjacency))


def _exchange_outputs(model: Binding, first: str, second: str) -> None:
    """Swap the model's outputs with which the other's ``first`` and ``second`` are compared."""
    swapped = {first: second, second: first}
    for form in (model, *model.forms.values()):
        assert form.other is not None
        form.other.output_names = {
            swapped.get(their_path, their_path): my_path
            for their_path, my_path in form.other.output_names.items()
        }
