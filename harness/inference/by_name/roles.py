"""The fields that each role may stand for, when there is no example to go by.

A *role* is a word for what an argument holds, such as ``"edge_index"``, or ``"node"`` for node
features. It comes from the name of the argument, or from ``inputs=``. There it may go on after a
colon:

    node:8, edge:3, graph:4, positions:2    the width of each row
    node_category:5, edge_category:5        the number of categories
    ref:node, ref:cluster                   the set whose rows an index names, as in ``x[knn]``
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.atom_kinds import Cell, Periodic
from gnncheck.generators.spec.batch import WHOLE_CALL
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

_EDGES = Field("edge", Ends(), axes=(1,))  # [2, E], whose rows are on axis 1.
_DENSE = Field("pair", Adjacency())  # [N, N]
_SPARSE = Field("pair", Adjacency(), layout=Sparse())
_BATCH_VECTOR = Field("node", Owner())  # [N], the graph that owns each node.
_WEIGHTS = Field("edge", Scalar(0.1, 2.0))  # [E]
#: For each role whose fields do not depend on the model, those fields in the order to try them.
_FIXED = {
    "edge_weight": [_WEIGHTS],
    "edge_index": [_EDGES, Field("edge", Ends())],  # The second is [E, 2].
    "queries": [Field("query", Ends(), axes=(1,))],  # [2, K] pairs for a link predictor to score.
    "batch": [_BATCH_VECTOR],
    "adjacency": [_DENSE, _SPARSE, _EDGES],
    "padded_adjacency": [_DENSE],
    "sparse_adjacency": [_SPARSE],
    "incidence": [Field("pair", Incidence()), Field("pair", Incidence(), layout=Sparse())],
    "mask": [Field("node", Mask(), layout=Padded(), dtype=each) for each in (None, "float32")],
    "num_nodes": [Field(WHOLE_CALL, Count("node"), array="python")],
    "num_graphs": [Field(WHOLE_CALL, Count("graph"), array="python")],
    # The number of seed nodes in a sampled subgraph.
    "seeds": [Field("graph", Seeds(), layout=Single(), array="python")],
    "cell": [Field("graph", Cell())],
    "periodic": [Field("graph", Periodic())],
    # These two roles are no arrays.
    "constant": [],
    "data": [],
}
#: Of each list of widths, this many are tried before any categories are.
_LIKELY_WIDTHS = 8
#: A made-up table of neighbours has this many for each node.
_NEIGHBOURS = 3


class RoleFields:
    """Lists the fields that one model's arguments may be, the likeliest first.

    Widths and numbers of categories that the user has not stated are read off the model's layers.
    """

    def __init__(self, template: ModelCopy, options: CallOptions, domain: Domain) -> None:
        self._root, self._options = template.root, options
        self._range = domain.feature_range or (None, None)
        sized = (tensor for tensor in template.tensors if not torch.nn.parameter.is_lazy(tensor))
        axis_lengths = [length for tensor in sized for length in tensor.shape]
        self._node_widths = widths.node_widths(self._root, axis_lengths)

    def for_role(self, name: str, role: str, taken_roles: Collection[Any]) -> list[Any]:
        """The fields to try for the argument ``name``, the likeliest first.

        ``role`` is such as ``node:8``, or empty if it is unknown. ``taken_roles`` are those of all
        the model's arguments.
        """
        role, _, detail = role.partition(":")
        if role == "edge_index" and names.is_transposed(name):
            return [_EDGES, Field("pair", Adjacency(), layout=Sparse(), axes=(1, 0))]
        if role in _FIXED:
            return list(_FIXED[role])
        if role == "ref":
            return _references(into=detail or "node")

        stated = int(detail) if detail else None
        if role == "node":
            return self._node_features(name, width=stated)
        if role == "edge":
            return self._edge_features(width=stated)
        if role == "graph":
            sizes = [stated] if stated else self._node_widths
            return [Field("graph", Scalar(), shape=(size,)) for size in sizes]
        if role == "positions":
            dimensions = [stated] if stated else [3, 2]
            return [Field("node", Point(each), differentiable=True) for each in dimensions]

        # If no argument is named as the node features, this argument may hold them. It then gets
        # the width that the user gave as `features=`.
        features = None if "node" in taken_roles else self._options.get("features")
        as_floats = self._node_floats(name, stated or features)
        if not role.endswith("_category"):
            return self._for_unknown_role(name, as_floats, taken_roles)
        categories = self._categories(role.removesuffix("_category"), count=stated)
        categories.sort(key=lambda field: len(field.row_shape))  # Types are mostly a plain [N].
        may_be_latent = name == "z"  # It holds atomic numbers, or else what a decoder is given.
        return categories + as_floats if may_be_latent else categories

    def _node_features(self, name: str, width: int | None) -> list[Field]:
        known_width = width or self._options.get("features")
        fields = self._node_floats(name, known_width)
        if not width:
            fields = self._with_categories_second(fields, "node")
        if known_width:
            return fields
        # [N, layers, F]: the outputs of the layers so far, as PyG's DNAConv takes them.
        of_two_layers = Field("node", Scalar(), shape=(2, self._node_widths[0]))
        # A model with no embedding may still take categories, and make them one-hot itself.
        return [*fields, of_two_layers, self._categories("node")[0]]

    def _edge_features(self, width: int | None) -> list[Field]:
        fields = self._edge_floats(width)
        if not width:
            fields = self._with_categories_second(fields, "edge")
        return [*fields, _WEIGHTS]

    def _for_unknown_role(
        self, name: str, on_nodes: list[Field], taken_roles: Collection[Any]
    ) -> list[Any]:
        """The fields to try for a name that suggests no role: one of each sort, then other widths.

        ``on_nodes`` is the argument as node features, in each width.
        """
        if name == "ptr":
            return [Field(WHOLE_CALL, Starts())]  # [graphs + 1], where each graph starts.
        if name == "cluster":
            # Make each graph one cluster, since a cluster of random nodes would span graphs.
            return [_BATCH_VECTOR]
        if name == "xs":  # A list of the layers' outputs, as PyG's JumpingKnowledge takes it.
            return [[field, field] for field in on_nodes]

        on_edges = self._edge_floats()
        has_edges = "edge_index" in taken_roles or "adjacency" in taken_roles
        as_edges = [] if has_edges else [_EDGES, _DENSE]
        one_of_each_sort = [on_nodes[0], on_edges[0], *as_edges, _WEIGHTS]
        likely_widths = on_nodes[1:_LIKELY_WIDTHS] + on_edges[1:_LIKELY_WIDTHS]
        categories = self._categories("node")[:2]  # As [N] and as [N, 1].
        return [*one_of_each_sort, *likely_widths, *categories, *on_nodes[_LIKELY_WIDTHS:]]

    def _node_floats(self, name: str, width: int | None) -> list[Field]:
        is_named_as_vectors = names.says(name, names.DIRECTION_WORDS)
        fields = []
        for size in [width] if width else self._node_widths:
            field = _features("node", Scalar(*self._range), size)
            if is_named_as_vectors and field.could_be_spatial:
                field = Field("node", Vector(size), differentiable=True)
            fields.append(field)
        return fields

    def _edge_floats(self, width: int | None = None) -> list[Field]:
        known_width = width or self._options.get("edge_features")
        sizes = [known_width] if known_width else widths.edge_widths(self._root)
        return [_features("edge", Scalar(), size) for size in sizes]

    def _categories(self, rows: str, count: int | None = None) -> list[Field]:
        """The fields of integer categories to try, for the nodes or the edges.

        If the model has a group of k embeddings, the first guess is ``[N, k]``, with a column for
        each. Then each likely number of categories is tried, as ``[N]`` and as ``[N, 1]``.
        """
        fields = []
        if not count:
            for counts in widths.table_columns(self._root):
                fields.append(Field(rows, Category(counts), shape=(len(counts),)))
        for each in [count] if count else widths.category_counts(self._root, rows):
            fields += [Field(rows, Category(each)), Field(rows, Category(each), shape=(1,))]
        return fields

    def _with_categories_second(self, floats: list[Field], rows: str) -> list[Field]:
        """A model with an embedding more likely takes categories than floats of another width."""
        if not any(isinstance(module, torch.nn.Embedding) for module in self._root.modules()):
            return floats
        likeliest, *others = floats
        return [likeliest, *self._categories(rows), *others]


def _references(into: str) -> list[Field]:
    """The two indices to try: a table of neighbours, ``[N, 3]``, and then a vector, ``[N]``."""
    # A set such as the clusters exists only through this index, so none of its rows goes unnamed.
    kind = Ref(into, covers=into not in ("node", "edge"))
    return [Field("node", kind, shape=(_NEIGHBOURS,)), Field("node", kind, shape=())]


def _features(rows: str, kind: Scalar, width: int) -> Field:
    """A field of float features, whose gradient is always checked.

    A field with up to three numbers in a row may hold raw positions, so its gradient is checked
    only if ``differentiable`` is set.
    """
    field = Field(rows, kind, shape=(width,))
    return field if field.is_differentiable else replace(field, differentiable=True)
