"""Runs a model once, and keeps all that is needed to derive or test its equation.

An equation is made of *terms*, which are expressions such as W x_j. Node i receives a message, and
node j sends it. A ``Call`` keeps the arguments, weights and outputs as ``Snapshot`` copies. Its
``Evaluator`` computes any term on the same graphs, inputs and weights, so that the term can be
compared with the model's output.

A call may also record its torch operations on a ``Tape``. The equation is derived by *translating*
those operations into terms, which may take several attempts. The call's ``Context`` holds what the
current attempt has found so far, such as the orders in which the model lists the edges.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from gnncheck.containers import held_tensors
from gnncheck.equations.input_terms import inputs_among, stored_matrix_as_input
from gnncheck.equations.row_positions import RowLocator, RowPositions
from gnncheck.equations.translating.context import Context, agree
from gnncheck.equations.translating.tape import Snapshot, Tape
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.sparse_evaluating import SparseEvaluator
from gnncheck.equations.tree.terms import Input, Term
from gnncheck.frameworks.dgl_in_torch import dgl_in_torch
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.model import Setup
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.caller import Caller, argument_tensors
from gnncheck.torch_models.torch_model import TorchModel


@dataclass(frozen=True)
class _RecordingCaller(Caller):
    """A caller that keeps the model's arguments, and records the model's operations.

    Recording starts in ``invoke``, after the caller has built the arguments and entered its torch
    modes, which may change dtypes or devices. So the tape has the operations as the model wrote
    them, and none of the caller's.
    """

    tape: Tape = field(default_factory=Tape)
    records: bool = True
    given: dict[str, Snapshot] = field(default_factory=dict)

    @classmethod
    def like(cls, caller: Caller, tape: Tape, records: bool) -> "_RecordingCaller":
        settings = {each.name: getattr(caller, each.name) for each in fields(Caller)}
        # Switch off the tracking of which lines run, and run compiled code as it was written.
        settings |= {"lines": None, "compilations": None}
        return cls(**settings, tape=tape, records=records)

    def invoke(self, model: Any, arguments: Mapping[str, Any]) -> Any:
        for path, tensor in argument_tensors(arguments).items():
            self.given[path] = self.tape.snapshot_of(tensor)
        if not self.records:
            return super().invoke(model, arguments)
        # DGL's own kernels cannot be recorded, so they are replaced by torch operations.
        with dgl_in_torch(), self.tape.recording():
            return super().invoke(model, arguments)


class Call:
    """One call of a new copy of the model, whose weights are perturbed with ``seed``.

    Args:
        reverses_edges: treat an edge's source as the node that receives the message. This suits
            ``adj @ x`` where the rows of ``adj`` are the sources.
        tape: records the operations. With None, only arguments, weights and outputs are kept.
        weight_count: how many float tensors the model holds, if an earlier call found that. The
            slow search for tensors that are not registered with torch can then stop early.
        sparse: evaluate terms only along the edges, as a large graph needs. No equation can be
            derived from such a call.

    Attributes:
        arguments, outputs: each tensor by its path.
        weights: each float tensor that the model holds, by its name.
        learnt: the names of the weights that require a gradient.
        inputs: the arguments that are inputs of the equation. Features are, and edges are not.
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
        sparse: bool = False,
    ) -> None:
        model = model.copy(Setup(perturbation_seed=seed, dropout=False, form=model.setup.form))
        self.spec: Spec = model.spec
        self.graphs, self.reverses_edges, self.epsilon = graphs, reverses_edges, model.epsilon
        self.tape = tape or Tape()

        copy = model.own  # The torch modules of the copy that was just made.
        tensors = dict(islice(_float_tensors(copy), weight_count))
        self.weights = {name: self.tape.snapshot_of(each) for name, each in tensors.items()}
        self.learnt = {name for name, each in tensors.items() if each.requires_grad}
        self._stored_matrices: dict[str, Snapshot] = {}
        if model.caller.fixed_graph is not None:
            copy.root.register_forward_pre_hook(
                lambda *_: self._note_stored_matrices(copy, tensors)
            )

        caller = _RecordingCaller.like(model.caller, self.tape, records=tape is not None)
        returned = caller(copy, graphs)
        self.arguments = caller.given
        self.outputs = {
            path: self.tape.snapshot_of(each) for path, each in returned.tensors.items()
        }

        self._locator = RowLocator(self.spec, graphs, reverses_edges)
        self.evaluator = self._new_evaluator(sparse)
        self.context = Context(self.evaluator, self.epsilon, edge_lists=[self._locator.edges])
        self.inputs = list(inputs_among(self.arguments, self.spec, self._locator, self.context))
        for name, matrix in self._stored_matrices.items():
            self.inputs.append(stored_matrix_as_input(name, matrix))
        for each in self.inputs:
            nodes = each.rows.nodes  # Each row belongs to a node i, or to an edge j → i.
            self.evaluator.set_input(each.term, nodes.i, nodes.j, each.values_by_row())

    def _note_stored_matrices(self, copy: Any, before: Mapping[str, torch.Tensor]) -> None:
        """Keep each ``[nodes, nodes]`` tensor of the model that was replaced for this call.

        A model of one fixed graph may store its adjacency matrix. gnncheck replaces that matrix for
        the length of each call, so the matrix is an input of the equation, and not a weight.
        """
        n = self.graphs[0].num_nodes
        for name, tensor in _float_tensors(copy):
            was_replaced = name in before and tensor is not before[name]
            if was_replaced and tensor.shape == (n, n) and name not in self.learnt:
                self._stored_matrices[name] = self.tape.snapshot_of(tensor)

    def _new_evaluator(self, sparse: bool) -> Evaluator:
        receivers, senders = self._locator.edges
        graph_of_node = self._locator.graph_of_node
        weights = {name: snapshot.array for name, snapshot in self.weights.items()}
        if sparse:
            return SparseEvaluator(receivers, senders, graph_of_node, weights)
        adjacency = np.zeros((len(graph_of_node), len(graph_of_node)), bool)
        adjacency[receivers, senders] = True
        # In an equation, the neighbours N(i) never include i. The sparse evaluator ignores
        # self-loops by itself.
        np.fill_diagonal(adjacency, False)
        return Evaluator(adjacency, graph_of_node, weights=weights)

    def reset_context(self) -> None:
        """Forget what an earlier attempt at translating found, so that another can begin."""
        self.evaluator.clear()
        # The numbering only gives an id to each entry of each term. Those ids hold no findings, so
        # they can be kept.
        self.context = Context(
            self.evaluator,
            self.epsilon,
            numbering=self.context.numbering,
            edge_lists=[self._locator.edges],
        )

    @property
    def input_fields(self) -> dict[Input, Field | None]:
        """The term of each input, with its field in the spec if it has one."""
        return {each.term: each.field for each in self.inputs}

    @property
    def output_paths(self) -> list[str]:
        """The paths of the outputs that the spec lists and the model gave."""
        return [path for path in self.spec.outputs if path in self.outputs]

    @property
    def gave_nan(self) -> bool:
        return any(np.isnan(self._output_values(path)).any() for path in self.output_paths)

    def _output_values(self, path: str) -> Array:
        return np.asarray(self.outputs[path].array, float)

    def output_rows(self, path: str) -> RowPositions | None:
        """Where each row lies in an output. None if the output is missing or has a wrong shape."""
        if path not in self.outputs:
            return None
        return self._locator.locate(self.spec.outputs[path], self.outputs[path].shape)

    def has_all_outputs(self) -> bool:
        """Whether each output is there, with the rows that the spec says."""
        return all(self.output_rows(path) is not None for path in self.spec.outputs)

    def gives(self, path: str, term: Term, extra_tolerance: float = 0.0) -> bool:
        """Whether the model's output at ``path`` equals the term's value, but for rounding."""
        rows = self.output_rows(path)
        if rows is None:
            return False
        wanted = self._output_values(path).ravel()[rows.positions]
        try:
            found = self.evaluator.value_at(term, rows.nodes.i, rows.nodes.j)
        except (KeyError, ValueError):  # The term needs a value that this call does not have.
            return False
        if found.size != wanted.size:
            return False
        return agree(found.reshape(wanted.shape), wanted, self.epsilon, extra_tolerance)


def _float_tensors(copy: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Each float tensor that a model holds, once, with its name. Registered tensors come first."""
    seen = set()
    registered = chain(copy.root.named_parameters(), copy.root.named_buffers())
    for name, tensor in chain(registered, held_tensors(copy.root), copy.named_weights()):
        is_usable = not torch.nn.parameter.is_lazy(tensor) and tensor.is_floating_point()
        if is_usable and id(tensor) not in seen:
            seen.add(id(tensor))
            yield name, tensor
