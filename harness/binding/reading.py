"""Decides what each tensor of an example is, from its shape and values. Names only break ties."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from gnncheck.binding import slots
from gnncheck.binding.dense_example import channel_axis, read_matrices
from gnncheck.binding.leaves import WAY_OUT, Leaf
from gnncheck.binding.observed import Column, Observed
from gnncheck.binding.pack import Count, Pack
from gnncheck.binding.roles import role_of
from gnncheck.binding.slots import Constant, Derived, NodePairs, Number, Values
from gnncheck.generators.schema import TYPE, Group, Queries
from gnncheck.reference.errors import InputError
from gnncheck.reference.graph import Array, Graph, is_symmetric

_ENDS = {("src", "dst"), ("row", "col"), ("senders", "receivers"), ("source", "target"), ("u", "v")}
_POINTER_WORDS = ("idx", "index", "indices", "root", "center", "centre", "target")


class _PairList(NamedTuple):
    """Node pairs held in one tensor, or in two with one end each."""

    leaves: tuple[Leaf, ...]
    pairs: Array
    columns: bool = False

    def assign(self, name: Any, kind: int | None = None) -> None:
        for end, leaf in enumerate(self.leaves):
            layout: Any = end if len(self.leaves) == 2 else "columns" if self.columns else "rows"
            leaf.slot = NodePairs(name, layout, kind, leaf.value.dtype)


class Reader:
    def __init__(self, leaves: Sequence[Leaf], declared: Mapping[str, str]) -> None:
        self._leaves, self._declared = leaves, declared
        self._mask: Array | None = None
        self._types: list[Any] = []
        self._relations: list[Any] = []
        self._nodes: list[int] = []  # For each type.
        self._edges: list[int] = []
        self._asked = -1

    def _role(self, leaf: Leaf) -> str:
        """The role that the user declared, if any."""
        return (self._declared.get(leaf.path) or self._declared.get(leaf.name) or "").partition(
            ":"
        )[0]

    def _hint(self, leaf: Leaf) -> str | None:
        return self._role(leaf) or role_of(leaf.name)

    @property
    def _open(self) -> list[Leaf]:
        return [leaf for leaf in self._leaves if leaf.slot is None]

    def read(self) -> Observed:
        for leaf in self._leaves:
            if self._role(leaf) == "constant":
                leaf.slot = Constant(leaf.value)
        lists = self._pair_lists()
        typed = [each for each in lists if isinstance(each.leaves[0].kind, tuple)]
        if typed:
            observed = self._typed(typed)
        else:
            edges = next((each for each in lists if self._hint(each.leaves[0]) != "queries"), None)
            observed = self._two_sided(edges) or self._plain(edges)
        for each in lists:
            if each.leaves[0].slot is None:
                self._queries(each, observed)
        for leaf in self._open:
            self._place(leaf, observed)
        return observed

    def _pair_lists(self) -> list[_PairList]:
        """The likeliest edge list comes first."""
        leaves = [
            leaf
            for leaf in self._open
            if leaf.is_index and self._role(leaf) in ("", "edge_index", "queries")
        ]
        padded = any(len(leaf.shape) > 2 and leaf.shape[0] == 2 for leaf in self._open)
        found = []
        for leaf in leaves:
            named = self._hint(leaf) in ("edge_index", "queries") or "index" in leaf.name
            if len(leaf.shape) == 2 and leaf.shape[0] == 2 and (named or not padded):
                found.append(_PairList((leaf,), leaf.array))
            elif len(leaf.shape) == 2 and leaf.shape[1] == 2 and named:
                found.append(_PairList((leaf,), leaf.array.T, columns=True))
        for first, second in pairwise(leaves):
            siblings = first.path.endswith("[0]") and second.path == first.path[:-3] + "[1]"
            named = any(
                a in first.name.lower().split("_") and b in second.name.lower().split("_")
                for a, b in _ENDS
            )
            if len(first.shape) == 1 and first.shape == second.shape:
                pairs = np.stack([first.array, second.array])
                if siblings or named or (not found and _looks_undirected(pairs)):
                    found.append(_PairList((first, second), pairs))
        for leaf in leaves if not found else ():
            if len(leaf.shape) == 2 and leaf.shape[1] == 2 and _looks_undirected(leaf.array.T):
                found.append(_PairList((leaf,), leaf.array.T, columns=True))
        for each in found:
            if each.pairs.min(initial=0) < 0:
                raise InputError(
                    f"{each.leaves[0].path} looks like edges, but has negative entries. {WAY_OUT}"
                )
        return sorted(found, key=lambda each: self._hint(each.leaves[0]) != "edge_index")

    def _node_count(self, least: int, edges: Sequence[int], leaves: Sequence[Leaf]) -> int:
        """The length of the likeliest tensor with a row for each node."""
        stated = [
            leaf.value for leaf in leaves if self._hint(leaf) == "num_nodes" and not leaf.shape
        ]
        lengths = [
            (
                self._hint(leaf) not in ("node", "batch", "positions"),
                leaf.shape[0] in edges,
                leaf.shape[0],
            )
            for leaf in leaves
            if leaf.shape and leaf.shape[0] >= least and not self._hints_at_edges(leaf)
        ]
        return (
            int(stated[0])
            if stated
            else min(lengths, key=lambda each: each[:2])[2]
            if lengths
            else least
        )

    def _hints_at_edges(self, leaf: Leaf) -> bool:
        hint = self._hint(leaf) or ("edge" if "edge" in leaf.name or "bond" in leaf.name else "")
        return hint.startswith("edge") or hint == "queries"

    def _typed(self, lists: Sequence[_PairList]) -> Observed:
        lists = [each for each in lists if self._hint(each.leaves[0]) != "queries"]
        self._relations = [each.leaves[0].kind for each in lists]
        ends = [end for relation in self._relations for end in (relation[0], relation[-1])]
        siblings = {leaf.path.rpartition("[")[0] for leaf in self._open if leaf.kind in ends}
        filed = [
            leaf.kind
            for leaf in self._open
            if isinstance(leaf.kind, str) and leaf.path.rpartition("[")[0] in siblings
        ]
        self._types = list(dict.fromkeys([*filed, *ends]))
        for kind in self._types:
            used = [
                each.pairs[side]
                for each, r in zip(lists, self._relations, strict=True)
                for side in (0, -1)
                if r[side] == kind
            ]
            least = max((int(nodes.max(initial=0)) + 1 for nodes in used), default=1)
            self._nodes.append(
                self._node_count(least, [], [leaf for leaf in self._open if leaf.kind == kind])
            )
        return self._union(lists)

    def _two_sided(self, edges: _PairList | None) -> Observed | None:
        """Edges from one set of nodes to another, given as a pair of feature tensors."""
        for first, second in pairwise(self._open) if edges is not None else ():
            assert edges is not None
            is_pair = first.path.endswith("[0]") and second.path == first.path[:-3] + "[1]"
            if (
                is_pair
                and len(first.shape) == 2 == len(second.shape)
                and first.shape[0] != second.shape[0]
            ):
                self._nodes = [first.shape[0], second.shape[0]]
                if (edges.pairs.max(axis=1, initial=0) < self._nodes).all() and edges.pairs.shape[
                    1
                ] not in self._nodes:
                    self._types, self._relations = ["source", "target"], [("source", "target")]
                    first.kind, second.kind = self._types
                    return self._union([edges])
        return None

    def _union(self, lists: Sequence[_PairList]) -> Observed:
        starts = [0, *accumulate(self._nodes)]
        relations = [(self._types.index(r[0]), self._types.index(r[-1])) for r in self._relations]
        self._edges = [each.pairs.shape[1] for each in lists]
        edges = [
            each.pairs + np.array([[starts[a]], [starts[b]]])
            for each, (a, b) in zip(lists, relations, strict=True)
        ]
        for kind, each in enumerate(lists):
            each.assign("edge_index", kind)
        owners = [np.zeros(count, np.int64) for count in self._nodes]
        for leaf in self._open:
            if (
                leaf.kind in self._types
                and leaf.is_index
                and (
                    "batch" in leaf.path.partition("[")[0]
                    and not leaf.in_data
                    or leaf.name == "batch"
                )
            ):
                kind = self._types.index(leaf.kind)
                owners[kind], leaf.slot = leaf.array, slots.batch_vector(kind, leaf.value.dtype)
        if len({int(owner.max(initial=0)) for owner in owners}) > 1:
            owners = [0 * owner for owner in owners]
        types = [
            Column("node", TYPE, np.repeat(np.arange(len(self._nodes)), self._nodes)),
            Column("edge", TYPE, np.repeat(np.arange(len(lists)), self._edges)),
        ]
        return Observed(
            np.concatenate(owners),
            np.concatenate(edges, axis=1),
            types,
            {},
            tuple(self._types),
            tuple(relations),
        )

    def _plain(self, edges: _PairList | None) -> Observed:
        pairs = np.empty((2, 0), np.int64) if edges is None else edges.pairs.astype(np.int64)
        if edges is not None:
            edges.assign("edge_index")
        tensors = [leaf for leaf in self._open if leaf.shape]
        stack = None if edges is not None else self._stack_shape(tensors)
        if stack is not None:
            self._mask = self._find_mask(*stack)
            owner = np.nonzero(self._mask)[0]
        else:
            square = [
                leaf.shape[-1]
                for leaf in tensors
                if not leaf.is_dense and leaf.shape[0] == leaf.shape[-1]
            ]
            least = int(pairs.max(initial=0)) + 1
            rows = [
                leaf
                for leaf in self._open
                if not (len(leaf.shape) == 3 and leaf.shape[1] == leaf.shape[2] != leaf.shape[0])
            ]
            n = square[0] if square else self._node_count(least, [pairs.shape[1]], rows)
            if edges is not None and (
                n < least
                or (
                    n == least
                    and tensors
                    and not any(n in leaf.shape or pairs.shape[1] in leaf.shape for leaf in tensors)
                )
            ):
                raise InputError(
                    f"{edges.leaves[0].path} names node {least - 1}, but no other argument has that many rows"
                )
            owner = self._find_owner(n, pairs)
        self._nodes = [len(owner)]
        observed = Observed(owner, pairs)
        side = len(owner) if self._mask is None else self._mask.shape[1]
        matrices = [leaf for leaf in self._open if self._is_matrix(leaf, side, edges is not None)]
        read_matrices(matrices, observed, self._mask, edges is not None)
        self._edges = [pairs.shape[1] if edges is not None else -1]
        self._bare = edges is None and not matrices
        return observed

    def _stack_shape(self, tensors: Sequence[Leaf]) -> tuple[int, int] | None:
        """The number of graphs and the padded size, if the tensors have an axis for graphs."""
        deep = [leaf.shape for leaf in tensors if len(leaf.shape) > 2]
        if not deep or any(not leaf.is_dense or self._hint(leaf) == "batch" for leaf in tensors):
            return None
        count = deep[0][0]
        sides = [b for shape in deep for a, b in pairwise(shape[1:]) if a == b]
        side = next(
            (size for size in sides if any(shape[1] == size for shape in deep)),
            sides[0] if sides else deep[0][1],
        )
        flat = [leaf for leaf in tensors if len(leaf.shape) == 2 and leaf.value.is_floating_point()]
        if any(
            leaf.shape[0] == side != count
            or leaf.shape == (count, count)
            or (deep[0][:2] == (count, count) and leaf.shape[0] == count != side)
            for leaf in flat
        ):
            return None
        return count, side

    def _find_mask(self, count: int, side: int) -> Array:
        real = np.ones((count, side), dtype=bool)
        for leaf in self._open:
            named = self._hint(leaf) == "mask" or "mask" in leaf.name or "pad" in leaf.name
            if self._role(leaf) not in ("", "mask") or not leaf.is_dense:
                continue
            values, dtype = leaf.array, leaf.value.dtype
            if (
                leaf.shape
                in ((count, side), (count, side, 1), (count, 1, side), (count, 1, 1, side))
                and np.isin(values, (0, 1)).all()
            ):
                flags = values.reshape(count, side) != 0
                inverted = not flags[:, 0].any()
                flags ^= inverted
                ends_padded = flags[:, 0].all() and (flags[:, 1:] <= flags[:, :-1]).all()
                if ends_padded and (named or dtype == torch.bool or not flags.all()):
                    real, leaf.slot = flags, _mask_slot(leaf.shape, inverted, dtype)
            elif (
                leaf.shape == (count,)
                and leaf.is_index
                and values.max() == side
                and values.min() > 0
            ):
                real, leaf.slot = np.arange(side) < values[:, None], slots.graph_sizes(dtype)
        for leaf in self._open if not real.all() else ():
            both = real[:, :, None] & real[:, None]
            if leaf.is_dense and leaf.shape == both.shape and np.array_equal(leaf.array, both):
                leaf.slot = Derived(
                    "mask of real pairs",
                    lambda pack: pack.mask[:, :, None] & pack.mask[:, None],
                    leaf.value.dtype,
                )
        return real

    def _find_owner(self, n: int, edges: Array) -> Array:
        owner = None
        vectors = [
            leaf for leaf in self._open if leaf.is_index and len(leaf.shape) == 1 and leaf.shape[0]
        ]
        for leaf in sorted(vectors, key=lambda leaf: self._hint(leaf) != "batch"):
            values, dtype = leaf.array, leaf.value.dtype
            if self._role(leaf) not in ("", "batch") or (
                leaf.in_data and leaf.name not in ("batch", "ptr")
            ):
                continue
            steps, found = np.diff(values), None
            if len(values) == n and values[0] == 0 and np.isin(steps, (0, 1)).all():
                if self._hint(leaf) == "batch" or (
                    owner is None and not steps.all() and self._hint(leaf) is None
                ):
                    found, slot = values.astype(np.int64), slots.batch_vector(dtype=dtype)
            elif values[0] == 0 and values[-1] == n and (steps > 0).all():
                found, slot = np.repeat(np.arange(len(steps)), steps), slots.boundaries(dtype)
            elif values.sum() == n > len(values) and values.min() > 0:
                found, slot = np.repeat(np.arange(len(values)), values), slots.graph_sizes(dtype)
            if (
                found is not None
                and (found[edges[0]] == found[edges[1]]).all()
                and (owner is None or np.array_equal(owner, found))
            ):
                owner, leaf.slot = found, slot
        return np.zeros(n, np.int64) if owner is None else owner

    def _is_matrix(self, leaf: Leaf, side: int, has_edges: bool) -> bool:
        try:
            channel_axis(leaf.shape, side, self._mask is not None)
        except LookupError:
            return False
        if self._role(leaf):
            return self._role(leaf).endswith("adjacency")
        if (
            not leaf.is_dense
            or self._hint(leaf) == "adjacency"
            or len(leaf.shape) > 2 + (self._mask is not None)
        ):
            return True
        # Node features can be as wide as the graph is large.
        if self._hint(leaf) in ("node", "positions") and (has_edges or len(self._open) > 1):
            return False
        return bool((leaf.array == 0).any()) or np.allclose(leaf.array, leaf.array.swapaxes(-1, -2))

    def _queries(self, each: _PairList, observed: Observed) -> None:
        leaf = each.leaves[0]
        if observed.queries is not None:
            if not leaf.in_data:
                raise InputError(f"{leaf.path} is a third list of node pairs. {WAY_OUT}")
            return
        types = None
        if self._types:
            highest = each.pairs.max(axis=1, initial=0)
            fitting = [
                r
                for r in observed.relations
                if (highest < [self._nodes[r[0]], self._nodes[r[1]]]).all()
            ]
            types = (
                (self._types.index(leaf.kind[0]), self._types.index(leaf.kind[-1]))
                if isinstance(leaf.kind, tuple)
                else next(iter(fitting), None)
            )
        if (self._types and types is None) or each.pairs.max(initial=0) >= len(observed.owner):
            if not leaf.in_data:
                raise InputError(
                    f"{leaf.path} holds pairs of numbers that are not nodes. {WAY_OUT}"
                )
            return
        observed.queries, self._asked = Queries(types=types), each.pairs.shape[1]
        each.assign("queries")

    def _place(self, leaf: Leaf, observed: Observed) -> None:
        """Settle a tensor or integer that does not describe the structure."""
        graphs = int(observed.owner.max()) + 1
        if leaf.in_data and leaf.name == "ptr":
            return
        if not isinstance(leaf.value, torch.Tensor):
            leaf.slot = self._number(leaf, graphs)
        elif not leaf.is_dense:
            leaf.slot = self._sparse_features(leaf, observed)
        elif not leaf.shape:
            leaf.slot = Constant(leaf.value)
        elif not self._as_rows(leaf, observed, graphs):
            leaf.slot = self._leftover(leaf, observed, graphs)

    def _number(self, leaf: Leaf, graphs: int) -> slots.Slot:
        kind = self._types.index(leaf.kind) if leaf.kind in self._types else None
        counts: dict[Count, int] = {("node", kind): self._nodes[kind or 0]}
        if self._types and kind is None:
            counts = {("node", each): size for each, size in enumerate(self._nodes)}
        if self._mask is not None:
            counts = {("widest", None): self._mask.shape[1]}
        name = leaf.name.lower()
        if leaf.value == graphs and (
            self._hint(leaf) == "num_graphs"
            or "graph" in name
            or "batch" in name
            or name in ("b", "size")
        ):
            return Number(("graph", None))
        if not self._types:
            counts["edge", None] = self._edges[0]
        sized = (
            name.startswith(("n_", "num", "args["))
            or name in ("n", "m", "e")
            or "size" in name
            or "node" in name
            or "count" in name
        )
        for count, size in counts.items():
            if (
                leaf.value == size
                and (sized or size > 8)
                and not any(word in name for word in ("layer", "head", "step", "hop", "class"))
            ):
                return Number(count)
        return Constant(leaf.value)

    def _sparse_features(self, leaf: Leaf, observed: Observed) -> slots.Slot:
        raise InputError(
            f"{leaf.path} is sparse, but is no square matrix over the nodes: pass it dense. {WAY_OUT}"
        )

    def _as_rows(self, leaf: Leaf, observed: Observed, graphs: int) -> bool:
        """Try the leaf as the features of nodes, edges or whole graphs."""
        values, length, role = leaf.array, leaf.shape[0], self._role(leaf)
        options: list[tuple[Group, int | None, int]] = []
        if self._mask is not None:
            options += [("node", None, 0)] * (leaf.shape[:2] == self._mask.shape)
        else:
            groups: tuple[tuple[Group, list[int], list[Any]], ...] = (
                ("node", self._nodes, self._types),
                ("edge", self._edges, self._relations),
            )
            for group, sizes, names in groups[:: -1 if self._hints_at_edges(leaf) else 1]:
                for kind, size in enumerate(sizes):
                    filed_elsewhere = (
                        leaf.kind in self._types + self._relations and names[kind] != leaf.kind
                    )
                    if size == length and not filed_elsewhere:
                        options.append((group, kind if self._types else None, sum(sizes[:kind])))
        pointer = leaf.is_index and any(word in leaf.name.lower() for word in _POINTER_WORDS)
        told = self._mask is not None or any(
            isinstance(each.slot, Derived) for each in self._leaves
        )
        if (
            not pointer
            and length
            and (
                length % graphs == 0
                if leaf.in_data
                else length == graphs and told or role == "graph"
            )
        ):
            options.insert(0 if role == "graph" else len(options), ("whole", None, 0))
        if not options or (length == self._asked and "label" in leaf.name):
            return False
        group, kind, offset = options[0]
        if leaf.is_index and not self._types and self._is_structure(leaf, group, observed):
            return True
        pad = None
        if group == "whole":
            values = values.reshape(graphs, length // graphs, *values.shape[1:])
        elif self._mask is not None:
            values, pad = values[self._mask], next(iter(values[~self._mask]), 0.0)
        if not len(values):
            values = np.zeros((1, *values.shape[1:]), values.dtype)
        observed.columns.append(Column(group, leaf.path, values, offset))
        grad = leaf.value.requires_grad
        # Positions are often raw data, whose own gradient nobody takes.
        floats = (
            leaf.value.is_floating_point()
            and values.ndim > 1
            and values.shape[1:] not in ((2,), (3,))
        )
        leaf.slot = Values(
            group, leaf.path, values.shape[1:], kind, leaf.value.dtype, pad, grad or floats, grad
        )
        return True

    def _is_structure(self, leaf: Leaf, group: Group, observed: Observed) -> bool:
        """Whether an integer tensor holds positions in the graph, and not categories."""
        values, edges, n = leaf.array, observed.edge_index, len(observed.owner)
        if group == "edge" and values.shape == edges.shape[1:] and is_symmetric(edges, n):
            if len(values) > 2 and np.array_equal(values, Graph(n, edges).reverse_edges()):
                leaf.slot = slots.reverse_edges(leaf.value.dtype)
                return True
        table = (
            self._bare
            and group == "node"
            and values.ndim == 2
            and values.max() in (n - 1, n)
            and self._mask is None
        )
        if table and not self._role(leaf) and len(np.unique(values)) >= n - 1 > 2:
            raise InputError(
                f"{leaf.path} looks like a table of neighbours, which cannot be renumbered as "
                f"features are. If it holds features, say inputs={{{leaf.path!r}: 'node'}}. {WAY_OUT}"
            )
        return False

    def _leftover(self, leaf: Leaf, observed: Observed, graphs: int) -> slots.Slot | None:
        values, n = leaf.array, len(observed.owner)
        if leaf.shape[0] == self._asked:
            return Derived(
                "a value for each query",
                lambda pack: _per_query(values, pack),
                leaf.value.dtype,
                False,
            )
        if leaf.in_data:
            return None
        if (
            leaf.is_index
            and len(leaf.shape) == 1
            and values.size
            and values.min() >= 0
            and values.max() < n
        ):
            if observed.queries is None and not self._types and self._mask is None:
                observed.queries, self._asked = Queries(single=len(values) == graphs), len(values)
                return NodePairs("queries", 0, dtype=leaf.value.dtype)
        if len(leaf.shape) > 1 and (
            n in leaf.shape[1:] and n > 4 or self._edges[0] in leaf.shape[1:] and self._edges[0] > 4
        ):
            raise InputError(
                f"cannot understand {leaf.path}, of shape {list(leaf.shape)}: its nodes or edges are "
                f"not on the first axis. If it is fixed, say inputs={{{leaf.path!r}: 'constant'}}. {WAY_OUT}"
            )
        return Constant(leaf.value)

    _bare = False


def _looks_undirected(pairs: Array) -> bool:
    return (
        pairs.size > 4
        and pairs.min() >= 0
        and bool((pairs[0] != pairs[1]).any())
        and is_symmetric(pairs.astype(np.int64), int(pairs.max()) + 1)
    )


def _mask_slot(shape: tuple[int, ...], inverted: bool, dtype: torch.dtype) -> Derived:
    extra = tuple(axis for axis in range(1, len(shape)) if shape[axis] == 1)[: len(shape) - 2]
    description = "mask of padding" if inverted else "mask of real nodes"
    return Derived(description, lambda pack: np.expand_dims(pack.mask ^ inverted, extra), dtype)


def _per_query(values: Array, pack: Pack) -> Array:
    places = np.concatenate([np.arange(count) for count in pack.sizes("query")])
    return values.take(places, axis=0, mode="wrap")
