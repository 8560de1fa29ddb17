"""A task's arguments and results as a ``Spec``, by which graphs are encoded and laws are run.

A task's ``Signature`` gives each argument a *role*, such as ``edge_index``. A second argument in
that role is ``edge_index#2``, whose ``base_role`` is ``edge_index`` and whose ``occurrence`` is 2.
A role is only text, while a ``Kind`` is the object that makes a field's values.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gnncheck.encode.arguments import Encoder
from gnncheck.generators.domain import Domain
from gnncheck.generators.features import Feature, Integers
from gnncheck.generators.spec.batch import NODES, Entries, GraphBatch, Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.layouts import Sparse
from gnncheck.generators.spec.matrix_kinds import Adjacency, OnEdges
from gnncheck.generators.spec.spatial_kinds import Point
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Count, Ends, Owner
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.grading.key.signature import Signature, base_role, occurrence
from gnncheck.grading.running.arguments import Pickled
from gnncheck.grading.running.torch_sparse_shim import sparse_tensor_class
from gnncheck.reference.graphs.graph import Array, Graph

#: A second argument of one of these roles has some of the edges of the first.
EDGE_SETS = ("edge_index", "adj", "adj_t")
_EDGES = Field("edge", Ends(), axes=(1,))


@dataclass(frozen=True, repr=False)
class SomeEdges(Kind):
    """An edge list or adjacency matrix, like ``of``, with only a random subset of the edges."""

    of: Kind

    @property
    def shape(self) -> tuple[int, ...]:
        return self.of.shape

    def features(self, field: Field, examples: GraphBatch) -> list[Feature]:
        """A random mark on each edge: 1 to keep it, or 0 to drop it."""
        return [Feature("edge", field.name, Integers(shape=(), high=2), mirrored=True)]

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        marked = []
        for graph in batch.graphs:
            unmarked = np.flatnonzero(graph.edge[field.name] == 0)
            marked.append(graph.without_edges(unmarked))
        return self.of.values(field, GraphBatch(marked, batch.types))


@dataclass(frozen=True, repr=False)
class RingOfPairs(Kind):
    """Pairs of nodes to score: each node i with node i - ``step``, counted cyclically."""

    step: int

    def values(self, field: Field, batch: GraphBatch) -> Array:
        nodes = np.arange(batch.count(NODES))
        return np.stack([nodes, np.roll(nodes, self.step)], axis=1)


def spec_of(signature: Signature, width: int, edge_width: int, domain: Domain) -> Spec:
    """The arguments that are read from graphs. ``width`` is that of the nodes' features."""
    features = Scalar(*domain.feature_range) if domain.feature_range else Scalar()
    fields = {
        "x": Field("node", features, shape=(width,)),
        "pos": Field("node", Point(dimensions=3)),
        "edge_weight": Field("edge", Scalar(low=0.25)),
        "edge_attr": Field("edge", Scalar(), shape=(edge_width,)),
        "edge_label_index": Field("node", RingOfPairs(step=1), shape=(2,), axes=(1,)),
        "batch": Field("node", Owner()),
        "num_nodes": Field("batch", Count("node"), array="python"),
        "adj": Field("pair", Adjacency()),
        "adj_t": Field("pair", Adjacency(), layout=Sparse(), axes=(1, 0)),
        "shift": Field("pair", OnEdges(Scalar())),
        "edge_index": _EDGES,
        # A networkx graph is no array. This tells the laws that the work sees the edges.
        "graph": _EDGES,
        "other_graph": _EDGES,
    }
    inputs = {}
    for argument, role in signature.call.items():
        base = base_role(role)
        if base not in fields:
            continue
        field = replace(fields[base], name=role)
        if base in EDGE_SETS and occurrence(role) > 1:
            field = replace(field, kind=SomeEdges(field.kind))
        elif isinstance(field.kind, RingOfPairs):
            field = replace(field, kind=RingOfPairs(occurrence(role)))
        inputs[argument] = field
    return Spec(inputs=inputs, domain=domain)


def encoded(spec: Spec, graphs: Sequence[Graph]) -> dict[str, Any]:
    """The arguments for some graphs, ready to be sent."""
    arguments = Encoder(spec, torch.float32).arguments(graphs)
    return {name: _sendable(value) for name, value in arguments.items()}


def _sendable(value: Any) -> Any:
    """An argument in a form that can be sent to a sandbox: an int, an array or a pickle."""
    if isinstance(value, int):
        return value
    if type(value) is not torch.Tensor or value.requires_grad:
        return Pickled.of(value)
    if value.layout == torch.strided:
        return value.numpy()
    dense = value.to_dense()
    # A recorded answer is looked up by this label, since equal tensors may be pickled differently.
    label = hashlib.sha256(dense.numpy().tobytes()).hexdigest()
    return Pickled.of(sparse_tensor_class().from_dense(dense), label)


def with_outputs(spec: Spec, seen: Sequence[tuple[Sequence[Graph], Mapping[str, Array]]]) -> Spec:
    """The spec with an output field for each array that the solution returned.

    ``seen`` pairs the graphs of some calls with the arrays that each call gave, by path. An output
    gets the first level whose number of rows it had in every call. Its width is left open.
    """
    levels = [Level.PAIR, Level.NODE, Level.EDGE]
    if spec.marks_graphs:  # An argument, such as ``batch``, says where each graph ends.
        levels.append(Level.GRAPH)

    def always_has_rows(path: str, level: str) -> bool:
        leading_axes = Field(level, Scalar()).sides  # What each counts: nodes twice, for pairs.
        for graphs, arrays in seen:
            batch = spec.batch(graphs)
            counts = tuple(batch.count(axis) for axis in leading_axes)
            if np.shape(arrays.get(path, ()))[: len(counts)] != counts:
                return False
        return True

    _, first_arrays = seen[0]
    outputs = {}
    for path in first_arrays:
        fitting = (level for level in levels if always_has_rows(path, level))
        outputs[path] = Field(next(fitting, Level.BATCH), Scalar())

    # An output of the whole call cannot be shared out among its graphs.
    has_whole_output = any(field.rows == Level.BATCH for field in outputs.values())
    batches = str(Batching.NONE) if has_whole_output else None
    return replace(spec, outputs=outputs, batches=batches)
