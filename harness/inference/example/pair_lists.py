"""A list of node pairs in an example: its edges, or the queries of a link predictor.

The same three pairs may come as one array of ``[2, 3]`` or ``[3, 2]``, as two vectors of ``[3]``,
or as a sparse matrix with three entries. A ``PairList`` hides that difference.

A leaf's ``suggested_role`` is what the user declared it to hold, or else what its name suggests.
The example's call was watched, and ``leaf.was_used`` says how the model indexed with the leaf.
``leaf.read_as`` gives the leaf its field.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.index_targets import (
    axis_taken_apart,
    doubt_about_pairs,
)
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.sparse import sparse_layout, stored_entries
from gnncheck.inference.example.watching import How
from gnncheck.reference.graphs.graph import Array, is_symmetric

#: With fewer pairs than this, a list may be symmetric by chance.
_FEWEST_PAIRS_TO_SHOW_SYMMETRY = 3


class PairList(NamedTuple):
    """Node pairs: in one array, in two with one end each, or as a sparse matrix's entries.

    Attributes:
        pairs: ``[2, K]``, the sources and then the targets.
        indexed_sizes: ``len(x)`` where the model took ``x[sources]``, and the same for the targets.
            Each is None if the model was not seen to index with that end.
        transposed: the array is ``[K, 2]``, or the matrix has the targets on its rows.
    """

    leaves: tuple[Leaf, ...]
    pairs: Array
    indexed_sizes: Sequence[int | None]
    transposed: bool = False

    @classmethod
    def of_matrix(cls, leaf: Leaf, transposed: bool = True) -> "PairList":
        """A sparse matrix's entries. By default its rows are the targets, as in ``adj @ x``."""
        pairs, sizes = stored_entries(leaf.original_tensor).indices.cpu().numpy(), leaf.shape[:2]
        if transposed:
            pairs, sizes = pairs[::-1], sizes[::-1]
        return cls((leaf,), pairs, sizes, transposed)

    @property
    def suggested_role(self) -> str | None:
        return self.leaves[0].suggested_role

    @property
    def relation(self) -> Any:
        """Its key in a dict of typed edges, such as ``("user", "buys", "item")``, or None."""
        return self.leaves[0].dict_key if isinstance(self.leaves[0].dict_key, tuple) else None

    @property
    def is_named(self) -> bool:
        """Whether its name or its key, such as ``("user", "buys", "item")``, says what it is."""
        return self.suggested_role in ("edge_index", "queries") or self.relation is not None

    @property
    def length(self) -> int:
        return int(self.pairs.shape[1])

    @property
    def fewest_nodes(self) -> int:
        return int(self.pairs.max(initial=0)) + 1

    @property
    def num_nodes_seen(self) -> int | None:
        """``len(x)``, if the model was seen to take ``x[sources]`` or ``x[targets]``."""
        return next(
            (size for size in self.indexed_sizes if size and size >= self.fewest_nodes), None
        )

    @property
    def carries_messages(self) -> bool:
        """Whether the model sums or scatters along the pairs, as it does along edges."""
        return self.is_matrix or any(leaf.was_used(How.SCATTERS) for leaf in self.leaves)

    @property
    def is_matrix(self) -> bool:
        return not self.leaves[0].is_dense

    @property
    def is_undirected(self) -> bool:
        """Whether each pair comes in both directions.

        Integers of ``[2, K]`` may also be two rows of categories, which have no such symmetry.
        """
        are_all_loops = (self.pairs[0] == self.pairs[1]).all()
        if self.length < _FEWEST_PAIRS_TO_SHOW_SYMMETRY or self.pairs.min() < 0 or are_all_loops:
            return False
        return is_symmetric(self.pairs.astype(np.int64), self.fewest_nodes)

    def fits(self, sources: int, targets: int) -> bool:
        """Whether its largest ids and its ``indexed_sizes`` fit sets of these sizes at its ends."""
        in_range = (self.pairs.max(axis=1, initial=0) < (sources, targets)).all()
        seen_sources, seen_targets = self.indexed_sizes
        is_as_seen = seen_sources in (None, sources) and seen_targets in (None, targets)
        return bool(in_range) and is_as_seen

    def read_as(self, rows: str, type: Any = None) -> None:
        """Read its leaves as the ends of each "edge" or "query". ``type`` is their relation."""
        first = self.leaves[0]
        reason = "It indexes rows of nodes" if any(self.indexed_sizes) else "By its shape and name"
        doubt = ""
        if first.shape == (2, 2) and not self.is_matrix and not shows_axis_of_ends(first):
            doubt = doubt_about_pairs(first)
        if rows == "edge" and first.was_used(How.LOOKS_UP):  # As in embedding(edge_index[0]).
            doubt = (
                f"{first.path} picks rows of a weight, so each node may have an identity of its "
                f"own. If not, say inputs={{{first.path!r}: 'edge_index'}}."
            )
        if self.is_matrix:
            entries = stored_entries(first.original_tensor)
            are_ones = len(first.shape) == 2 and (entries.values == 1).all()
            kind = SparseEdges(None if are_ones else Scalar(), self.transposed)
            settings: dict[str, Any] = {"shape": first.shape[2:], "layout": sparse_layout(first)}
            first.read_as(rows, kind, "Its entries are the edges", type=type, **settings)
        elif len(self.leaves) == 2:
            for end, leaf in enumerate(self.leaves):
                leaf.read_as(rows, Ends(end), reason, doubt, type=type)
        else:
            axes = None if self.transposed else (1,)  # [2, K] has its rows on axis 1.
            first.read_as(rows, Ends(), reason, doubt, type=type, axes=axes)


def shows_axis_of_ends(pairs: Leaf) -> bool:
    """Whether the model or the name shows which axis has the two ends, where the shape cannot."""
    return axis_taken_apart(pairs) is not None or is_named_as_in_pyg(pairs)


def is_named_as_in_pyg(pairs: Leaf) -> bool:
    """Whether its name is like ``edge_index`` or ``neg_edge_index``, which PyG gives ``[2, K]``."""
    is_named_as_pairs = pairs.suggested_role in ("edge_index", "queries")
    return is_named_as_pairs and names.says(pairs.name, names.INDEX_WORDS)
