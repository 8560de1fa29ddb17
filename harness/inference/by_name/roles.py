"""The fields that each role may stand for, when there is no example to go by.

A role is a word for what an argument holds, such as ``"edge_index"``, or ``"node"`` for node
features. It comes from the name of the argument, or from ``inputs=``.
"""

from collections.abc import Sequence
from typing import Any

import torch

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.atom_kinds import Cell, Periodic
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Padded, Single, Sparse
from gnncheck.generators.spec.matrix_kinds import Adjacency, Incidence
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.structure_kinds import Count, Ends, Mask, Owner, Seeds, Starts
from gnncheck.generators.spec.value_kinds import Category, Ref, Scalar
from gnncheck.inference import names
from gnncheck.inference.by_name import widths
from gnncheck.options import CallOptions
from gnncheck.torch_models.copies import ModelCopy

_EDGES = Field("edge", Ends(), axes=(1,))
_DENSE = Field("pair", Adjacency())
_SPARSE = Field("pair", Adjacency(), layout=Sparse())
_OWNER = Field("node", Owner())
_WEIGHTS = Field("edge", Scalar(0.1, 2.0))
#: Roles whose fields do not depend on the model.
_FIXED = {
    "edge_weight": [_WEIGHTS],
    "edge_index": [_EDGES, Field("edge", Ends())],
    "queries": [Field("query", Ends(), axes=(1,))],
    "batch": [_OWNER],
    "adjacency": [_DENSE, _SPARSE, _EDGES],
    "padded_adjacency": [_DENSE],
    "sparse_adjacency": [_SPARSE],
    "incidence": [Field("pair", Incidence()), Field("pair", Incidence(), layout=Sparse())],
    "mask": [Field("node", Mask(), layout=Padded(), dtype=each) for each in (None, "float32")],
    "num_nodes": [Field("batch", Count("node"), array="python")],
    "num_graphs": [Field("batch", Count("graph"), array="python")],
    "seeds": [Field("graph", Seeds(), layout=Single(), array="python")],
    "cell": [Field("graph", Cell())],
    "periodic": [Field("graph", Periodic())],
    "constant": [],
    "data": [],
}


class RoleFields:
    """Widths and counts of categories are read off the model, the likeliest first."""

    def __init__(self, template: ModelCopy, options: CallOptions, domain: Domain) -> None:
        self._root, self._options = template.root, options
        self._range = domain.feature_range or (None, None)
        sized = (t for t in template.tensors if not torch.nn.parameter.is_lazy(t))
        self._node_widths = widths.node_widths(self._root, [s for t in sized for s in t.shape])

    def for_role(self, name: str, declared: str, all_roles: Sequence[Any]) -> list[Any]:
        """The fields to try for an argument, the likeliest first.

        ``declared`` is its role, such as ``node:8``, or empty if that is unknown. ``all_roles`` are
        those of all the arguments.
        """
        role, _, detail = declared.partition(":")
        if role == "ref":
            into = Ref(detail or "node", covers=detail not in ("", "node", "edge"))
            return [Field("node", into, shape=shape) for shape in ((3,), ())]
        if role == "edge_index" and names.is_transposed(name):
            return [_EDGES, Field("pair", Adjacency(), layout=Sparse(), axes=(1, 0))]
        if role in _FIXED:
            return list(_FIXED[role])
        width = int(detail) if detail else None
        may_be_the_features = role == "node" or "node" not in all_roles
        node_width = (width or self._options.get("features")) if may_be_the_features else width
        nodes = self._node_floats(name, node_width)
        if role == "node":
            layered = Field("node", Scalar(), shape=(2, self._node_widths[0]))
            rare = [] if node_width else [layered, *self._categories("node", count=None)[:1]]
            return self._or_categories(nodes, "node", width) + rare
        if role == "edge":
            return [*self._or_categories(self._edge_floats(width), "edge", width), _WEIGHTS]
        if role == "graph":
            sizes = [width] if width else self._node_widths
            return [Field("graph", Scalar(), shape=(size,)) for size in sizes]
        if role.endswith("_category"):
            found = self._categories(role.removesuffix("_category"), width)
            found.sort(key=lambda field: len(field.row_shape))
            return [*found, *nodes] if name == "z" else found
        if role == "positions":
            sizes = [width] if width else [3, 2]
            return [Field("node", Point(size), differentiable=True) for size in sizes]
        return self._for_unknown_role(name, nodes, all_roles)

    def _for_unknown_role(
        self, name: str, nodes: list[Field], all_roles: Sequence[Any]
    ) -> list[Any]:
        if name == "ptr":
            return [Field("batch", Starts())]
        if name == "cluster":  # Drawn numbers would join nodes of different graphs.
            return [_OWNER]
        if name == "xs":
            return [[field, field] for field in nodes]
        edges = self._edge_floats(width=None)
        has_structure = "edge_index" in all_roles or "adjacency" in all_roles
        structure = [] if has_structure else [_EDGES, _DENSE]
        likely = [nodes[0], edges[0], *structure, _WEIGHTS, *nodes[1:8], *edges[1:8]]
        return [*likely, *self._categories("node", count=None)[:2], *nodes[8:]]

    def _node_floats(self, name: str, width: int | None) -> list[Field]:
        sizes = [width] if width else self._node_widths
        fields = [_floats("node", Scalar(*self._range), size) for size in sizes]
        if not names.says(name, names.DIRECTION_WORDS):
            return fields
        return [
            Field("node", Vector(f.row_shape[0]), differentiable=True) if f.could_be_spatial else f
            for f in fields
        ]

    def _edge_floats(self, width: int | None) -> list[Field]:
        stated = width or self._options.get("edge_features")
        sizes = [stated] if stated else widths.edge_widths(self._root)
        return [_floats("edge", Scalar(), size) for size in sizes]

    def _categories(self, rows: str, count: int | None) -> list[Field]:
        counts = [count] if count else widths.category_counts(self._root, rows)
        columns = [] if count else widths.table_columns(self._root)
        fields = [Field(rows, Category(sizes), shape=(len(sizes),)) for sizes in columns]
        return fields + [Field(rows, Category(c), shape=s) for c in counts for s in (None, (1,))]

    def _or_categories(self, floats: list[Field], rows: str, width: int | None) -> list[Field]:
        """``floats``, with categories in second place if the model embeds and no width is given."""
        embeds = any(isinstance(module, torch.nn.Embedding) for module in self._root.modules())
        if width or not embeds:
            return floats
        return [*floats[:1], *self._categories(rows, count=None), *floats[1:]]


def _floats(rows: str, kind: Scalar, width: int) -> Field:
    return Field(rows, kind, shape=(width,), differentiable=True if width < 4 else None)
