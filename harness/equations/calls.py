"""Runs the model on some graphs, and says what its inputs, weights and outputs are as terms.

A ``Held`` is a copy of a tensor, kept on the call's ``Tape`` of operations. Its *codes* say which
term's entry each of its entries holds, and for which nodes (see ``reading.cells``). The ``Scene``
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
from gnncheck.equations.reading.aligning import Placed, align
from gnncheck.equations.reading.cells import NO_NODE, Cells, Rows, coded
from gnncheck.equations.reading.context import Context, agree
from gnncheck.equations.reading.operands import Opaque, Operands
from gnncheck.equations.reading.reader import Corrections, Reader
from gnncheck.equations.reading.tape import MISFITS, Held, Tape, Unreadable
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.edge_scene import EdgeScene
from gnncheck.equations.tree.evaluating import Scene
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
    given: dict[str, Held] = field(default_factory=dict)

    def invoke(self, model: Any, arguments: Mapping[str, Any]) -> Any:
        for path, tensor in argument_tensors(arguments).items():
            self.given[path] = self.tape.hold(tensor)
        if not self.records:
            return super().invoke(model, arguments)
        with dgl_in_torch(), self.tape.recording():
            return super().invoke(model, arguments)


class Places(NamedTuple):
    """Where a field's rows lie: ``positions`` is ``[rows, *shape]``, into the flattened tensor."""

    positions: Array
    rows: Rows


class Call:
    """One call of a new copy of the model, whose weights have noise from ``seed``.

    Args:
        by_rows: reverse the edges, so that the neighbours of i are the targets of its edges.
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
        by_rows: bool,
        tape: Tape | None,
        *,
        weight_count: int | None = None,
        on_edges: bool = False,
    ) -> None:
        model = model.copy(Setup(perturbation_seed=seed, dropout=False, form=model.setup.form))
        self.spec: Spec = model.spec
        self.graphs, self.by_rows, self.epsilon = graphs, by_rows, model.epsilon
        self._batch: GraphBatch = self.spec.batch(graphs)
        settings = {each.name: getattr(model.caller, each.name) for each in fields(Caller)}
        settings |= {"lines": None, "compilations": None, "records": tape is not None}
        self.tape = tape or Tape()
        caller = _RecordingCaller(**settings, tape=self.tape)

        copy = model.own
        # The search for unregistered tensors is slow, and comes last, so it is often cut short.
        tensors = dict(islice(_named_tensors(copy), weight_count))
        self._weights = {name: self.tape.hold(each) for name, each in tensors.items()}
        self._learnt = {name for name, each in tensors.items() if each.requires_grad}
        self._held_matrices: dict[str, Held] = {}
        if model.caller.fixed_graph is not None:
            copy.root.register_forward_pre_hook(lambda *_: self._note_held_matrices(copy, tensors))
        returned = caller(copy, graphs)
        self._given = caller.given
        self.outputs = {path: self.tape.hold(each) for path, each in returned.tensors.items()}

        joined = Graph.join(graphs)
        source, target = joined.edge_index
        self._edges = (source, target) if by_rows else (target, source)
        weights = {name: held.array for name, held in self._weights.items()}
        self._grouping = grouping_of(self.spec)
        owner = self._batch.owner(NODES)
        if self._grouping is not None:
            groups = np.asarray(self._grouping.encode(self._batch))
            _, owner = np.unique(groups, return_inverse=True)
        make_scene = EdgeScene if on_edges else _scene_of_all_pairs
        self.scene = make_scene(*self._edges, owner, weights)
        self.context = Context(self.scene, self.epsilon, edge_lists=[self._edges])
        self.inputs: dict[Input, Field | None] = {}
        self._arguments = [*self._arguments_with_values(), *self._matrices_as_arguments()]

    @property
    def is_finite(self) -> bool:
        """Whether no output has a NaN. Infinities are allowed."""
        return not any(np.isnan(self._output(path)).any() for path in self.read_paths)

    @property
    def read_paths(self) -> list[str]:
        return [path for path in self.spec.outputs if path in self.outputs]

    def _output(self, path: str) -> Array:
        return np.asarray(self.outputs[path].array, float)

    # Inputs.

    def _arguments_with_values(self) -> Iterator[tuple[Held, Input, Places]]:
        """Each argument that holds values, with a new term for it and the places of its rows.

        Its field is the one with the same numbers. If there are several, the name decides.
        """
        encoded = [(each, _dense(each.encode(self._batch))) for each in self.spec.fields]
        for path, held in self._given.items():
            matching = [each for each, values in encoded if _is_same(values, held)]
            matching.sort(key=lambda each: not path.endswith(each.name))
            own = matching[0] if matching else None
            if own is not None and not self._holds_values(own):
                continue
            places = self._guessed_places(held) if own is None else self.places(own, held.shape)
            if places is not None:
                yield held, self._new_input(own.name if own else path, own, held, places), places

    def _note_held_matrices(self, copy: Any, before: Mapping[str, torch.Tensor]) -> None:
        """Keep each n × n tensor of the model that was replaced for this call.

        A model of one fixed graph may hold its adjacency, which is swapped for each call.
        """
        n = self.graphs[0].num_nodes
        for name, tensor in _named_tensors(copy):
            was_swapped = name in before and tensor is not before[name]
            if was_swapped and tensor.shape == (n, n) and name not in self._learnt:
                self._held_matrices[name] = self.tape.hold(tensor)

    def _matrices_as_arguments(self) -> Iterator[tuple[Held, Input, Places]]:
        """Add each matrix that the model holds to the inputs, as a term of pairs."""
        for name, held in self._held_matrices.items():
            i, j = np.indices(held.shape).reshape(2, -1)
            term = Input((), (), Scope.PAIR, name, from_edges=True)
            self.scene.set_input(term, i, j, held.array.ravel())
            self.inputs[term] = None
            yield held, term, Places(np.arange(len(i)), Rows(i, j, Scope.PAIR))

    def _holds_values(self, own: Field) -> bool:
        """Edges, masks and batch vectors are not inputs of the equation, but its graph."""
        if isinstance(own.kind, Adjacency):
            return bool(own.kind.scaling or own.kind.laplacian)
        is_drawn = bool(own.kind.features(own, self.spec.batch([])))
        return is_drawn and not own.kind.marks_graphs and not isinstance(own.kind, Ref)

    def _guessed_places(self, held: Held) -> Places | None:
        """Guess from its shape the rows of an argument that is no field, such as a transform's.

        None for what looks like an edge index or a batch vector.
        """
        is_structure = held.shape[:1] == (2,) or np.array_equal(held.array, self.scene.owner)
        if is_structure and not held.tensor.is_floating_point():
            return None
        for rows in self.context.layouts(held.shape):
            rows_are_first_axis = rows.i.shape[:1] == held.shape[:1] == (rows.i.size,)
            if rows_are_first_axis and rows.j.size in (1, rows.i.size):
                positions = np.arange(held.array.size).reshape(held.shape)
                return Places(positions, Rows(rows.i.ravel(), rows.j.ravel(), rows.scope))
        return None

    def _new_input(self, name: str, own: Field | None, held: Held, places: Places) -> Input:
        """Add an argument to ``inputs`` and to the scene as a new term."""
        i, j, scope = places.rows
        shape = tuple(size for size in places.positions.shape[1:] if size > 1)
        from_edges = own is not None and isinstance(own.kind, Adjacency)
        term = Input((), shape, scope, name, from_edges)
        self.scene.set_input(term, i, j, held.array.ravel()[places.positions.reshape(-1, *shape)])
        self.inputs[term] = own
        return term

    def _input_codes(self, held: Held, term: Input, places: Places) -> Array:
        """The codes of an argument: its term's in its rows, and those of 0 in its padding."""
        ledger = self.context.ledger
        padding = ledger.codes(algebra.ZERO, (), NO_NODE, NO_NODE)
        codes = np.full(held.array.size, padding)
        i, j = (each.reshape(-1, *[1] * len(term.shape)) for each in (places.rows.i, places.rows.j))
        codes[places.positions.reshape(-1, *term.shape)] = coded(ledger.entries(term), i, j)
        return codes.reshape(held.shape)

    def places(self, own: Field, shape: tuple[int, ...]) -> Places | None:
        """Where the field's rows lie in a tensor of this shape.

        None if the shape or layout does not fit, or the rows are not nodes, edges, pairs or graphs.
        """
        batch, scene = self._batch, self.scene
        numbers = np.arange(int(np.prod(shape))).reshape(shape)
        nobody = np.array([NO_NODE])
        if own.rows == Level.BATCH:
            return Places(numbers[None], Rows(nobody, nobody, Scope.GRAPH))
        if own.rows == _group_rows(self._grouping) and len(numbers) == len(scene.first_nodes):
            return Places(numbers, Rows(scene.first_nodes, nobody, Scope.GRAPH))
        is_plain = isinstance(own.layout, Joined | Padded | Single | Sparse)
        if not is_plain or own.type is not None or own.rows not in _SCOPES:
            return None
        if own.rows == Level.GRAPH and len(batch.graphs) == 1:
            return Places(numbers[None], Rows(scene.first_nodes, nobody, Scope.GRAPH))
        layout = Joined() if isinstance(own.layout, Sparse) else own.layout
        try:
            numbers = own.rows_first(numbers)
            parts = layout.split(numbers, batch, own.sides)
        except (ValueError, IndexError):  # The output has another shape on these graphs.
            return None

        if own.rows == Level.PAIR:
            parts = [part.reshape(-1, *part.shape[2:]) for part in parts]
        i, j = self._nodes_of_rows(own)
        positions = np.concatenate(parts)
        if len(positions) != len(i):
            return None
        return Places(positions, Rows(i, j, _SCOPES[own.rows]))

    def _nodes_of_rows(self, own: Field) -> tuple[Array, Array]:
        """The nodes ``i`` and ``j`` of each row of a field. A graph's row gets its first node."""
        scene = self.scene
        if own.rows == Level.PAIR:
            first, second = np.nonzero(scene.owner[:, None] == scene.owner)
            i, j = (first, second) if self.by_rows or not self.spec.has_edges else (second, first)
        elif own.rows == Level.EDGE:
            i, j = self._edges
        elif own.rows == Level.QUERY:
            i, j = self._batch.ends(own.sides[0])
        else:
            i = scene.first_nodes if own.rows == Level.GRAPH else np.arange(scene.num_nodes)
            j = np.array([NO_NODE])
        return i, j

    # Reading.

    def read(self, corrections: Corrections) -> tuple[dict[str, Term], Reader]:
        """The term of each output, and the reader that found them. Resets the scene."""
        self.scene.forget()
        self.context = Context(self.scene, self.epsilon, self.context.ledger, [self._edges])
        reader = Reader(self.context, corrections)
        operands, ledger = reader.operands, self.context.ledger
        for held in self._given.values():
            operands.opaque[held] = Opaque((), "argument", "the graph", may_guess=True)
        for held, argument, places in self._arguments:
            operands.codes[held] = self._input_codes(held, argument, places)
        for name, held in self._weights.items():
            is_one_learnt_number = held.array.size == 1 and name in self._learnt
            if held.array.size > 1 or is_one_learnt_number:  # Any other number is a constant.
                shape = tuple(size for size in held.shape if size > 1)
                term = Weight((), shape, Scope.NOTHING, name)
                operands.codes.setdefault(held, ledger.codes(term, held.shape, NO_NODE, NO_NODE))
        if self.tape.is_whole:
            reader.read(self.tape)
        operands.meets_data = True
        terms = {path: self._output_term(reader, path) for path in self.read_paths}
        return terms, reader

    def _output_term(self, reader: Reader, path: str) -> Term:
        """The term that gives this output in the spec's order of rows, or else an unread term."""
        held, operands = self.outputs[path], reader.operands
        places = self.places(self.spec.outputs[path], held.shape)
        was_seen = held in operands.codes or held in operands.opaque
        if places is None or not was_seen or not self.tape.is_whole:
            cause = "the rows of the output" if was_seen else "code outside torch"
            return self.wholly_unread(path, cause)
        values = held.array.ravel()[places.positions]  # [rows, *features]
        column_shape = (-1, *[1] * (values.ndim - 1))
        i, j, scope = places.rows
        rows = Rows(i.reshape(column_shape), j.reshape(column_shape), scope)
        with suppress(Unreadable, *MISFITS):  # Then it is left unread, below.
            codes = operands.cells(held).codes.ravel()[places.positions]
            for term in self._candidate_terms(Cells(codes, values), scope):
                if term.scope <= scope and self.gives(path, term):
                    return term
        return operands.unread_term(self._opaque_output(operands, path), values, rows).term

    def _candidate_terms(self, cells: Cells, scope: Scope) -> list[Term]:
        """The term that one row of ``cells`` holds. For pairs, also with i and j swapped."""
        aligned = align(self.context, [cells])
        # Aligning may split axes. Those that come from the first axis, of rows, are dropped.
        row_shape = [size for axis, size in enumerate(aligned.shape) if aligned.origins[axis] > 0]
        placed = Placed.of(aligned.terms[0], aligned)
        term_shape = placed.spread[len(aligned.shape) - len(row_shape) :]
        term = algebra.reshape(placed.term, term_shape)
        term = algebra.squeeze(algebra.broadcast(term, row_shape))
        if scope is not Scope.PAIR:
            return [term]
        term = graph_algebra.at(term, "i")
        return [term, graph_algebra.swapped(term)]

    def _opaque_output(self, operands: Operands, path: str) -> Opaque:
        """For an output whose term was not found: the terms that went into it, and the cause."""
        held = self.outputs[path]
        earlier = operands.opaque.get(held)
        if earlier is None:
            return Opaque(tuple(self.inputs), path, "the order of its rows", may_guess=False)
        terms = tuple(self.inputs if held in operands.codes else operands.terms_in(held))
        return Opaque(
            terms, path, earlier.cause, may_guess=False, has_hidden_inputs=earlier.has_hidden_inputs
        )

    def wholly_unread(self, path: str, cause: str) -> Term:
        """One unread term for this whole output, as an unknown function of all the inputs."""
        scope = _SCOPES.get(self.spec.outputs[path].rows, Scope.GRAPH)
        has_typed_fields = any(each.type is not None for each in self.spec.fields)
        return Unread(tuple(self.inputs), (), scope, _Whole(path), cause, has_typed_fields)

    def has_outputs(self) -> bool:
        """Whether each output is there, with the rows that the spec says."""
        return all(
            path in self.outputs and self.places(own, self.outputs[path].shape) is not None
            for path, own in self.spec.outputs.items()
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
            found = self.scene.at(term, places.rows.i, places.rows.j)
        except (KeyError, ValueError):  # It has an unread part or an input that this call lacks.
            return False
        if found.size != wanted.size:
            return False
        return agree(found.reshape(wanted.shape), wanted, self.epsilon, slack)


def _scene_of_all_pairs(i: Array, j: Array, owner: Array, weights: Mapping[str, Array]) -> Scene:
    linked = np.zeros((len(owner), len(owner)), bool)
    linked[i, j] = True
    np.fill_diagonal(linked, False)
    return Scene(linked, owner, weights=weights)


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
    Level.NODE: Scope.NODE,
    Level.EDGE: Scope.PAIR,
    Level.PAIR: Scope.PAIR,
    Level.QUERY: Scope.PAIR,
    Level.GRAPH: Scope.GRAPH,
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


def _is_same(values: Array | None, held: Held) -> bool:
    if values is None or values.shape != held.shape:
        return False
    return np.allclose(values, held.array, rtol=_RELATIVE_GAP, atol=_ABSOLUTE_GAP, equal_nan=True)
