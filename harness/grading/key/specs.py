"""A task's arguments and results as a ``Spec``, by which graphs are encoded and laws are run."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gnncheck.containers import tensors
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
from gnncheck.grading.key.signature import REPEAT, Signature
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.arguments import Pickled
from gnncheck.grading.running.shims import sparse_tensor_class
from gnncheck.reference.graphs.graph import Array, Graph

EDGE_WIDTH = 2
#: A second argument of one of these kinds has some of the edges of the first.
EDGE_SETS = ("edge_index", "adj", "adj_t")
_EDGES = Field("edge", Ends(), axes=(1,))


@dataclass(frozen=True, repr=False)
class SomeEdges(Kind):
    """What another kind gives for those edges that the field's own array marks."""

    of: Kind

    @property
    def shape(self) -> tuple[int, ...]:
        return self.of.shape

    def features(self, field: Field, examples: GraphBatch) -> list[Feature]:
        return [Feature("edge", field.name, Integers((), 2), mirrored=True)]

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        marked = [g.without_edges(np.flatnonzero(g.edge[field.name] == 0)) for g in batch.graphs]
        return self.of.values(field, GraphBatch(marked, batch.types))


@dataclass(frozen=True, repr=False)
class RingOfPairs(Kind):
    """Each node, with the one that is ``step`` places before it."""

    step: int

    def values(self, field: Field, batch: GraphBatch) -> Array:
        nodes = np.arange(batch.count(NODES))
        return np.stack([nodes, np.roll(nodes, self.step)], axis=1)


def spec_of(signature: Signature, width: int, domain: Domain) -> Spec:
    """The arguments that are read from graphs. ``width`` is that of the nodes' features."""
    fields = {
        "x": Field("node", Scalar(*domain.feature_range or ()), shape=(width,)),
        "pos": Field("node", Point(3)),
        "edge_weight": Field("edge", Scalar(low=0.25)),
        "edge_attr": Field("edge", Scalar(), shape=(EDGE_WIDTH,)),
        "edge_label_index": Field("node", RingOfPairs(1), shape=(2,), axes=(1,)),
        "batch": Field("node", Owner()),
        "num_nodes": Field("batch", Count("node"), array="python"),
        "adj": Field("pair", Adjacency()),
        "adj_t": Field("pair", Adjacency(), layout=Sparse(), axes=(1, 0)),
        "shift": Field("pair", OnEdges(Scalar())),
        # A networkx graph is no array. This tells the laws that the work sees the edges.
        **dict.fromkeys(["edge_index", "graph", "other_graph"], _EDGES),
    }
    inputs = {}
    for argument, name in signature.call.items():
        kind, _, count = name.partition(REPEAT)
        if kind in fields:
            field = inputs[argument] = replace(fields[kind], name=name)
            if count and kind in EDGE_SETS:
                inputs[argument] = replace(field, kind=SomeEdges(field.kind))
            elif count and isinstance(field.kind, RingOfPairs):
                inputs[argument] = replace(field, kind=RingOfPairs(int(count)))
    return Spec(inputs=inputs, domain=domain)


def encoded(spec: Spec, graphs: Sequence[Graph]) -> dict[str, Any]:
    """The arguments for some graphs, ready to be sent."""
    arguments = Encoder(spec, torch.float32).arguments(graphs)
    return {name: _sendable(value) for name, value in arguments.items()}


def _sendable(value: Any) -> Any:
    if isinstance(value, int):
        return value
    if type(value) is not torch.Tensor or value.requires_grad:
        return Pickled.of(value)
    if value.layout == torch.strided:
        return value.numpy()
    dense = value.to_dense()
    label = hashlib.sha256(dense.numpy().tobytes()).hexdigest()
    return Pickled.of(sparse_tensor_class().from_dense(dense), label)


def arrays_by_path(answer: Answer, is_partition: bool) -> dict[str, Array]:
    """A result as the engine reads it. Of colours, only which nodes share one counts."""
    if is_partition:
        (colours,) = answer.arrays
        return {"output": colours[:, None] == colours}
    if len(answer.arrays) == 1 and len(answer.tensor_kinds) < 2:
        return {"output": answer.arrays[0]}
    return {path: each.to_dense().numpy() for path, each in tensors(answer.value, "output")}


def with_outputs(spec: Spec, seen: Sequence[tuple[Sequence[Graph], Mapping[str, Array]]]) -> Spec:
    """The spec with the outputs that the solution gave for some graphs. Widths are left free."""

    def has_rows(path: str, level: str) -> bool:
        field = Field(level, Scalar())
        counts = (tuple(map(spec.batch(graphs).count, field.sides)) for graphs, _ in seen)
        shapes = (np.shape(arrays.get(path, ())) for _, arrays in seen)
        return all(s[: len(c)] == c for s, c in zip(shapes, counts, strict=True))

    levels = [Level.PAIR, Level.NODE, Level.EDGE]
    if spec.marks_graphs:
        levels.append(Level.GRAPH)
    outputs = {
        path: Field(next((rows for rows in levels if has_rows(path, rows)), Level.BATCH), Scalar())
        for path in seen[0][1]
    }
    is_whole = any(field.rows == Level.BATCH for field in outputs.values())
    return replace(spec, outputs=outputs, batches=str(Batching.NONE) if is_whole else None)
