"""Runs the model on some graphs, and says what its inputs, weights and outputs are as terms.

A ``Snapshot`` is a copy of a tensor, kept on the call's ``Tape`` of operations. Its *codes* say
which
term's entry each of its entries holds, and for which nodes (see ``reading.coded``). The
``Evaluator``
has the graphs and values on which terms are evaluated. A row of a tensor belongs to a node ``i``,
or to a pair of nodes ``i`` and ``j``. To *read* a tensor is to find its term, and an ``Unread``
term stands in where none was found.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from gnncheck.containers import held_tensors
from gnncheck.equations.translating.aligning import PlacedTerm, align
from gnncheck.equations.translating.codes import NO_NODE, CodedArray, RowNodes, pack_codes
from gnncheck.equations.translating.context import Context, agree
from gnncheck.equations.translating.tape import RULE_ERRORS, Snapshot, Tape, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore, Untranslated
from gnncheck.equations.translating.translator import Corrections, Translator
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.sparse_evaluating import SparseEvaluator
from gnncheck.equations.tree.terms import Input, Scope, Term, Unread, Weight
from gnncheck.frameworks.dgl_in_torch import dgl_in_torch
from gnncheck.generators.spec.batch import NODES, GraphBatch, Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Joined, Padded, Single, Sparse, SparseArray
from gnncheck.generators.spec.matrix_kinds import Adjacency
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.properties.engine.model import Setup
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.caller import Caller, argument_tensors
from gnncheck.torch_models.torch_model import TorchModel

#: An argument is known by its numbers, which may have been rounded to half precision.
_RELATIVE_GAP, _ABSOLUTE_GAP = 1e-2, 1e-4


@dataclass(frozen=True)
class _RecordingCaller(Caller):
    """Records from inside the caller's own modes, so that it sees what the model asks for."""

    tape: Tape = field(default_factory=Tape)
    records: bool = True
    given: dict[str, Snapshot] = field(default_factory=dict)

    def invoke(self, model: Any, arguments: Mapping[str, Any]) -> Any:
        for path, tensor in argument_tensors(arguments).items():
            self.given[path] = self.tape.snapshot_of(tensor)
        if not self.records:
            return super().invoke(model, arguments)
        with dgl_in_torch(), self.tape.recording():
            return super().invoke(model, arguments)


class RowPositions(NamedTuple):
    """Where a field's rows lie: ``positions`` is ``[rows, *shape]``, into the flattened tensor."""

    positions: Array
    rows: RowNodes


class Call:
    """One call of a new copy of the model, whose weights have noise from ``seed``.

    Args:
        reverses_edges: reverse the edges, so that the neighbours of i are the targets of its edges.
            They are row i of an adjacency matrix that has the sources as its rows.
        tape: records the operations. Only with a tape that keeps them all can the call be read.
        weight_count: how many tensors of floats the model holds, if an earlier call found that.
        on_edges: evaluate terms only along the edges. Such a call cannot be read.

    Attributes:
        inputs: the term of each argument that holds values, with its field if it has one.
    """

    def __init__(
        self,
        model: TorchModel,
        graphs: Sequence[Graph],
        seed: int,
        reverses_edges: bool,
        tape: Tape | None,
        *,
        weight_count: int | None = None,
        on_edges: bool = False,
    ) -> None:
        model = model.copy(Setup(perturbation_seed=seed, dropout=False, form=model.setup.form))
        self.spec: Spec = model.spec
        self.graphs, self.reverses_edges, self.epsilon = graphs, reverses_edges, model.epsilon
        self._batch: GraphBatch = self.spec.batch(graphs)
        settings = {each.name: getattr(model.caller, each.name) for each in fields(Caller)}
        settings |= {"lines": None, "compilations": None, "records": tape is not None}
        self.tape = tape or Tape()
        caller = _RecordingCaller(**settings, tape=self.tape)

        copy = model.own
        # The search for unregistered tensors is slow, and comes last, so it is often cut short.
        tensors = dict(islice(_named_tensors(copy), weight_count))
        self._weights = {name: self.tape.snapshot_of(each) for name, each in tensors.items()}
        self._learnt = {name for name, each in tensors.items() if each.requires_grad}
        self._held_matrices: dict[str, Snapshot] = {}
        if model.caller.fixed_graph is not None:
            copy.root.register_forward_pre_hook(lambda *_: self._note_held_matrices(copy, tensors))
        returned = caller(copy, graphs)
        self._given = caller.given
        self.outputs = {
            path: self.tape.snapshot_of(each) for path, each in returned.tensors.items()
        }

        joined = Graph.join(graphs)
        source, target = joined.edge_index
        self._edges = (source, target) if reverses_edges else (target, source)
        weights = {name: snapshot.array for name, snapshot in self._weights.items()}
        self._grouping = grouping_of(self.spec)
        graph_of_node = self._batch.owner(NODES)
        if self._grouping is not None:
            groups = np.asarray(self._grouping.encode(self._batch))
            _, graph_of_node = np.unique(groups, return_inverse=True)
        make_evaluator = SparseEvaluator if on_edges else _dense_evaluator
        self.evaluator = make_evaluator(*self._edges, graph_of_node, weights)
        self.context = Context(self.evaluator, self.epsilon, edge_lists=[self._edges])
        self.inputs: dict[Input, Field | None] = {}
        self._arguments = [*self._arguments_with_values(), *self._matrices_as_arguments()]

    @property
    def is_finite(self) -> bool:
        """Whether no output has a NaN. Infinities are allowed."""
        return not any(np.isnan(self._output(path)).any() for path in self.output_paths)

    @property
    def output_paths(self) -> list[str]:
        return [path for path in self.spec.outputs if path in self.outputs]

    def _output(self, path: str) -> Array:
        return np.asarray(self.outputs[path].array, float)

    # Inputs.

    def _arguments_with_values(self) -> Iterator[tuple[Snapshot, Input, RowPositions]]:
        """Each argument that holds values, with a new term for it and the places of its rows.

        Its field is the one with the same numbers. If there are several, the name decides.
        """
        encoded = [(each, _dense(each.encode(self._batch))) for each in self.spec.fields]
        for path, snapshot in self._given.items():
            matching = [each for each, values in encoded if _is_same(values, snapshot)]
            matching.sort(key=lambda each: not path.endswith(each.name))
            spec_field = matching[0] if matching else None
            if spec_field is not None and not self._holds_values(spec_field):
                continue
            places = (
                self._guessed_places(snapshot)
                if spec_field is None
                else self.places(spec_field, snapshot.shape)
            )
            if places is not None:
                yield (
                    snapshot,
                    self._new_input(
                        spec_field.name if spec_field else path, spec_field, snapshot, places
                    ),
                    places,
                )

    def _note_held_matrices(self, copy: Any, before: Mapping[str, torch.Tensor]) -> None:
        """Keep each n × n tensor of the model that was replaced for this call.

        A model of one fixed graph may hold its adjacency, which is swapped for each call.
        """
        n = self.graphs[0].num_nodes
        for name, tensor in _named_tensors(copy):
            was_swapped = name in before and tensor is not before[name]
            if was_swapped and tensor.shape == (n, n) and name not in self._learnt:
                self._held_matrices[name] = self.tape.snapshot_of(tensor)

    def _matrices_as_arguments(self) -> Iterator[tuple[Snapshot, Input, RowPositions]]:
        """Add each matrix that the model holds to the inputs, as a term of pairs."""
        for name, snapshot in self._held_matrices.items():
            i, j = np.indices(snapshot.shape).reshape(2, -1)
            term = Input((), (), Scope.PER_PAIR, name, from_edges=True)
            self.evaluator.set_input(term, i, j, snapshot.array.ravel())
            self.inputs[term] = None
            yield snapshot, term, RowPositions(np.arange(len(i)), RowNodes(i, j, Scope.PER_PAIR))

    def _holds_values(self, spec_field: Field) -> bool:
        """Edges, masks and batch vectors are not inputs of the equation, but its graph."""
        if isinstance(spec_field.kind, Adjacency):
            return bool(spec_field.kind.scaling or spec_field.kind.laplacian)
        is_drawn = bool(spec_field.kind.features(spec_field, self.spec.batch([])))
        return (
            is_drawn and not spec_field.kind.marks_graphs and not isinstance(spec_field.kind, Ref)
        )

    def _guessed_places(self, snapshot: Snapshot) -> RowPositions | None:
        """Guess from its shape the rows of an argument that is no field, such as a transform's.

        None for what looks like an edge index or a batch vector.
        """
        depends_only_on_edges = snapshot.shape[:1] == (2,) or np.array_equal(
            snapshot.array, self.evaluator.graph_of_node
        )
        if depends_only_on_edges and not snapshot.tensor.is_floating_point():
            return None
        for rows in self.context.guess_row_nodes(snapshot.shape):
            rows_are_first_axis = rows.i.shape[:1] == snapshot.shape[:1] == (rows.i.size,)
            if rows_are_first_axis and rows.j.size in (1, rows.i.size):
                positions = np.arange(snapshot.array.size).reshape(snapshot.shape)
                return RowPositions(positions, RowNodes(rows.i.ravel(), rows.j.ravel(), rows.scope))
        return None

    def _new_input(
        self, name: str, spec_field: Field | None, snapshot: Snapshot, places: RowPositions
    ) -> Input:
        """Add an argument to ``inputs`` and to the scene as a new term."""
        i, j, scope = places.rows
        shape = tuple(size for size in places.positions.shape[1:] if size > 1)
        from_edges = spec_field is not None and isinstance(spec_field.kind, Adjacency)
        term = Input((), shape, scope, name, from_edges)
        self.evaluator.set_input(
            term, i, j, snapshot.array.ravel()[places.positions.reshape(-1, *shape)]
        )
        self.inputs[term] = spec_field
        return term

    def _input_codes(self, snapshot: Snapshot, term: Input, places: RowPositions) -> Array:
        """The codes of an argument: its term's in its rows, and those of 0 in its padding."""
        numbering = self.context.numbering
        padding = numbering.codes(algebra.ZERO, (), NO_NODE, NO_NODE)
        codes = np.full(snapshot.array.size, padding)
        i, j = (each.reshape(-1, *[1] * len(term.shape)) for each in (places.rows.i, places.rows.j))
        codes[places.positions.reshape(-1, *term.shape)] = pack_codes(numbering.entries(term), i, j)
        return codes.reshape(snapshot.shape)

    def places(self, spec_field: Field, shape: tuple[int, ...]) -> RowPositions | None:
        """Where the field's rows lie in a tensor of this shape.

        None if the shape or layout does not fit, or the rows are not nodes, edges, pairs or graphs.
        """
        batch, evaluator = self._batch, self.evaluator
        numbers = np.arange(int(np.prod(shape))).reshape(shape)
        no_node = np.array([NO_NODE])
        if spec_field.rows == Level.BATCH:
            return RowPositions(numbers[None], RowNodes(no_node, no_node, Scope.PER_GRAPH))
        if spec_field.rows == _group_rows(self._grouping) and len(numbers) == len(
            evaluator.first_nodes
        ):
            return RowPositions(numbers, RowNodes(evaluator.first_nodes, no_node, Scope.PER_GRAPH))
        is_plain = isinstance(spec_field.layout, Joined | Padded | Single | Sparse)
        if not is_plain or spec_field.type is not None or spec_field.rows not in _SCOPES:
            return None
        if spec_field.rows == Level.GRAPH and len(batch.graphs) == 1:
            return RowPositions(
                numbers[None], RowNodes(evaluator.first_nodes, no_node, Scope.PER_GRAPH)
            )
        layout = Joined() if isinstance(spec_field.layout, Sparse) else spec_field.layout
        try:
            numbers = spec_field.rows_first(numbers)
            parts = layout.split(numbers, batch, spec_field.sides)
        except (ValueError, IndexError):  # The output has another shape on these graphs.
            return None

        if spec_field.rows == Level.PAIR:
            parts = [part.reshape(-1, *part.shape[2:]) for part in parts]
        i, j = self._nodes_of_rows(spec_field)
        positions = np.concatenate(parts)
        if len(positions) != len(i):
            return None
        return RowPositions(positions, RowNodes(i, j, _SCOPES[spec_field.rows]))

    def _nodes_of_rows(self, spec_field: Field) -> tuple[Array, Array]:
        """The nodes ``i`` and ``j`` of each row of a field. A graph's row gets its first node."""
        evaluator = self.evaluator
        if spec_field.rows == Level.PAIR:
            first, second = np.nonzero(evaluator.graph_of_node[:, None] == evaluator.graph_of_node)
            i, j = (
                (first, second)
                if self.reverses_edges or not self.spec.has_edges
                else (second, first)
            )
        elif spec_field.rows == Level.EDGE:
            i, j = self._edges
        elif spec_field.rows == Level.QUERY:
            i, j = self._batch.ends(spec_field.sides[0])
        else:
            i = (
                evaluator.first_nodes
                if spec_field.rows == Level.GRAPH
                else np.arange(evaluator.num_nodes)
            )
            j = np.array([NO_NODE])
        return i, j

    # Reading.

    def read(self, corrections: Corrections) -> tuple[dict[str, Term], Translator]:
        """The term of each output, and the reader that found them. Resets the scene."""
        self.evaluator.clear()
        self.context = Context(self.evaluator, self.epsilon, self.context.numbering, [self._edges])
        translator = Translator(self.context, corrections)
        store, numbering = translator.store, self.context.numbering
        for snapshot in self._given.values():
            store.untranslated[snapshot] = Untranslated(
                (), "argument", "the graph", may_guess_from_values=True
            )
        for snapshot, argument, places in self._arguments:
            store.codes[snapshot] = self._input_codes(snapshot, argument, places)
        for name, snapshot in self._weights.items():
            is_one_learnt_number = snapshot.array.size == 1 and name in self._learnt
            if snapshot.array.size > 1 or is_one_learnt_number:  # Any other number is a constant.
                shape = tuple(size for size in snapshot.shape if size > 1)
                term = Weight((), shape, Scope.CONSTANT, name)
                store.codes.setdefault(
                    snapshot, numbering.codes(term, snapshot.shape, NO_NODE, NO_NODE)
                )
        if self.tape.is_complete:
            translator.read(self.tape)
        store.step_uses_data = True
        terms = {path: self._output_term(translator, path) for path in self.output_paths}
        return terms, translator

    def _output_term(self, translator: Translator, path: str) -> Term:
        """The term that gives this output in the spec's order of rows, or else an unread term."""
        snapshot, store = self.outputs[path], translator.store
        places = self.places(self.spec.outputs[path], snapshot.shape)
        was_seen = snapshot in store.codes or snapshot in store.untranslated
        if places is None or not was_seen or not self.tape.is_complete:
            cause = "the rows of the output" if was_seen else "code outside torch"
            return self.wholly_unread(path, cause)
        values = snapshot.array.ravel()[places.positions]  # [rows, *features]
        column_shape = (-1, *[1] * (values.ndim - 1))
        i, j, scope = places.rows
        rows = RowNodes(i.reshape(column_shape), j.reshape(column_shape), scope)
        with suppress(Untranslatable, *RULE_ERRORS):  # Then it is left unread, below.
            codes = store.coded(snapshot).codes.ravel()[places.positions]
            for term in self._candidate_terms(CodedArray(codes, values), scope):
                if term.scope <= scope and self.gives(path, term):
                    return term
        return store.unread_term(self._opaque_output(store, path), values, rows).term

    def _candidate_terms(self, coded: CodedArray, scope: Scope) -> list[Term]:
        """The term that one row of ``coded`` holds. For pairs, also with i and j swapped."""
        aligned = align(self.context, [coded])
        # Aligning may split axes. Those that come from the first axis, of rows, are dropped.
        row_shape = [
            size for axis, size in enumerate(aligned.shape) if aligned.original_axes[axis] > 0
        ]
        placed = PlacedTerm.of(aligned.terms[0], aligned)
        term_shape = placed.one_row_shape[len(aligned.shape) - len(row_shape) :]
        term = algebra.reshape(placed.term, term_shape)
        term = algebra.squeeze(algebra.broadcast(term, row_shape))
        if scope is not Scope.PER_PAIR:
            return [term]
        term = graph_algebra.at_end(term, "i")
        return [term, graph_algebra.swapped(term)]

    def _opaque_output(self, store: TensorStore, path: str) -> Untranslated:
        """For an output whose term was not found: the terms that went into it, and the cause."""
        snapshot = self.outputs[path]
        earlier = store.untranslated.get(snapshot)
        if earlier is None:
            return Untranslated(
                tuple(self.inputs), path, "the order of its rows", may_guess_from_values=False
            )
        terms = tuple(self.inputs if snapshot in store.codes else store.terms_in(snapshot))
        return Untranslated(
            terms,
            path,
            earlier.cause,
            may_guess_from_values=False,
            has_hidden_inputs=earlier.has_hidden_inputs,
        )

    def wholly_unread(self, path: str, cause: str) -> Term:
        """One unread term for this whole output, as an unknown function of all the inputs."""
        scope = _SCOPES.get(self.spec.outputs[path].rows, Scope.PER_GRAPH)
        has_typed_fields = any(each.type is not None for each in self.spec.fields)
        return Unread(tuple(self.inputs), (), scope, _Whole(path), cause, has_typed_fields)

    def has_outputs(self) -> bool:
        """Whether each output is there, with the rows that the spec says."""
        return all(
            path in self.outputs and self.places(spec_field, self.outputs[path].shape) is not None
            for path, spec_field in self.spec.outputs.items()
        )

    def gives(self, path: str, term: Term, slack: float = 0.0) -> bool:
        """Whether the term's value is this output, to within rounding and ``slack``."""
        if is_wholly_unread(term):
            return True  # It claims nothing.
        if path not in self.outputs:
            return False
        places = self.places(self.spec.outputs[path], self.outputs[path].shape)
        if places is None:
            return False
        wanted = self._output(path).ravel()[places.positions]
        try:
            found = self.evaluator.value_at(term, places.rows.i, places.rows.j)
        except (KeyError, ValueError):  # It has an unread part or an input that this call lacks.
            return False
        if found.size != wanted.size:
            return False
        return agree(found.reshape(wanted.shape), wanted, self.epsilon, slack)


def _dense_evaluator(
    i: Array, j: Array, graph_of_node: Array, weights: Mapping[str, Array]
) -> Evaluator:
    linked = np.zeros((len(graph_of_node), len(graph_of_node)), bool)
    linked[i, j] = True
    np.fill_diagonal(linked, False)
    return Evaluator(linked, graph_of_node, weights=weights)


class _Whole(NamedTuple):
    """The key of an unread term that stands for a whole output."""

    path: str


def is_wholly_unread(term: Term) -> bool:
    return isinstance(term, Unread) and isinstance(term.key, _Whole)


def edge_matrix_of(spec: Spec) -> Field | None:
    """The matrix that holds the edges, if the model gets them in no other form."""
    showing = [each for each in spec.fields if each.kind.shows_edges]
    return showing[0] if showing and all(each.rows == Level.PAIR for each in showing) else None


def grouping_of(spec: Spec) -> Field | None:
    """A vector that sorts the nodes into groups, though edges may run between those.

    An equation takes such groups for its graphs.
    """
    vectors = [each for each in spec.fields_of(Ref, Level.NODE) if not each.row_shape]
    if spec.marks_graphs or len(vectors) != 1 or _group_rows(vectors[0]) not in spec.schema.sets:
        return None
    return vectors[0]


def _group_rows(grouping: Field | None) -> str | None:
    """The name of the rows that a grouping vector points into, with one row for each group."""
    return grouping.kind.into if grouping and isinstance(grouping.kind, Ref) else None


_SCOPES: dict[str, Scope] = {
    Level.NODE: Scope.PER_NODE,
    Level.EDGE: Scope.PER_PAIR,
    Level.PAIR: Scope.PER_PAIR,
    Level.QUERY: Scope.PER_PAIR,
    Level.GRAPH: Scope.PER_GRAPH,
}


def _named_tensors(copy: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The floats that a model holds, each once."""
    seen = set()
    registered = chain(copy.root.named_parameters(), copy.root.named_buffers())
    for name, tensor in chain(registered, held_tensors(copy.root), copy.named_weights()):
        is_usable = not torch.nn.parameter.is_lazy(tensor) and tensor.is_floating_point()
        if is_usable and id(tensor) not in seen:
            seen.add(id(tensor))
            yield name, tensor


def _dense(encoded: Array | SparseArray | list[Array]) -> Array | None:
    if isinstance(encoded, SparseArray):
        matrix = np.zeros((*encoded.shape[:2], *encoded.values.shape[1:]))
        np.add.at(matrix, tuple(encoded.index), encoded.values)
        return matrix
    return None if isinstance(encoded, list) else encoded


def _is_same(values: Array | None, snapshot: Snapshot) -> bool:
    if values is None or values.shape != snapshot.shape:
        return False
    return np.allclose(
        values, snapshot.array, rtol=_RELATIVE_GAP, atol=_ABSOLUTE_GAP, equal_nan=True
    )
