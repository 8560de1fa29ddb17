"""What each colour test starts from, and what one round adds to a colour.

A colour is a 64-bit code, and a multiset of colours is the sum of their codes. All arithmetic is
exact, so equal multisets always get equal codes. Each rule takes graphs of one size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import combine, scramble

#: The first colours, as ``[G, n, ...]``, and the function from colours to what a round adds.
Colouring = tuple[Array, Callable[[Array], Array]]

#: Edges from which SciPy's faster product repays its slow import.
_WORTH_IMPORTING_SCIPY = 10**6
_LIMB_BITS = 21
#: This many products of two limbs add up to less than 2⁵³, so float64 holds each sum exactly.
_EXACT_TERMS = 2 ** (53 - 2 * _LIMB_BITS)


@dataclass(frozen=True)
class Rule:
    """A colour test.

    Attributes:
        power, bytes_each: its tables have ``n ** power`` entries of about so many bytes.
        telling_rounds: how many rounds tell most graphs apart. It affects only the speed.
    """

    start: Callable[[Collection], Colouring]
    power: int
    bytes_each: int
    telling_rounds: int

    def bytes_for(self, num_nodes: int) -> int:
        return int(self.bytes_each * num_nodes**self.power)


def _wl(graphs: Collection) -> Colouring:
    """Adds to v: {{c(w) : w ∈ N(v)}}."""
    if len(graphs.sources) > _WORTH_IMPORTING_SCIPY:
        heard = _sparse(graphs)
        return _node_colours(graphs), lambda c: (heard @ c.ravel()).reshape(c.shape)
    sources = graphs.sources.astype(np.intp, copy=False)
    running = np.zeros(len(sources) + 1, np.uint64)

    def neighbours(colours: Array) -> Array:
        # The edges are sorted by target, so a node's sum is a difference of two running totals.
        colours.take(sources, out=running[1:], mode="wrap")
        totals = running.cumsum(out=running).take(graphs.row_starts)
        sums: Array = totals[1:] - totals[:-1]
        return sums.reshape(colours.shape)

    return _node_colours(graphs), neighbours


def _distance_wl(graphs: Collection) -> Colouring:
    """Adds to v: {{(dist(v, w), c(w)) : all w}}."""
    distances = scramble(_distances(graphs))

    def all_nodes(colours: Array) -> Any:
        return combine(colours[:, None, :], distances).sum(axis=2)

    return _node_colours(graphs), all_nodes


def _local_wl2(graphs: Collection) -> Colouring:
    """Adds to (u, v): {{c(w, v) : w ∈ N(u)}} and {{c(u, w) : w ∈ N(v)}}."""
    heard = _sparse(graphs)

    def move_first(colours: Array) -> Any:
        return (heard @ colours.reshape(graphs.num_nodes, -1)).reshape(colours.shape)

    def moves(colours: Array) -> Array:
        first_moved = move_first(colours)
        second_moved = move_first(colours.swapaxes(-1, -2)).swapaxes(-1, -2)
        return combine(scramble(first_moved), second_moved)

    return _pair_colours(graphs), moves


def _fwl2(graphs: Collection) -> Colouring:
    """Adds to (u, v): {{(c(u, w), c(w, v)) : all w}}, as products of random integer matrices."""

    def paths(colours: Array) -> Array:
        other_codes = scramble(colours)
        sums = (
            _exact_product(_limb(colours, place), _limb(other_codes, place)) for place in range(3)
        )
        return combine(*sums)

    return _pair_colours(graphs), paths


def _fwl3(graphs: Collection) -> Colouring:
    """Adds to (u, v, x): {{(c(w, v, x), c(u, w, x), c(u, v, w)) : all w}}."""

    def replacements(colours: Array) -> Any:
        # Each of the three places gets its own code for a colour, so that their order counts.
        first = scramble(colours.transpose(0, 2, 3, 1))
        second = scramble(~colours.swapaxes(-1, -2))
        return np.einsum("gvxw,guxw,guvw->guvx", first, second, colours)

    pairs = _pair_colours(graphs)
    return combine(pairs[:, :, :, None], pairs[:, :, None, :], pairs[:, None, :, :]), replacements


RULES = {
    "wl": Rule(_wl, power=1, bytes_each=64, telling_rounds=3),
    "distance-wl": Rule(_distance_wl, power=2, bytes_each=32, telling_rounds=2),
    "local-wl2": Rule(_local_wl2, power=2, bytes_each=56, telling_rounds=2),
    "fwl2": Rule(_fwl2, power=2, bytes_each=80, telling_rounds=2),
    "fwl3": Rule(_fwl3, power=3, bytes_each=48, telling_rounds=1),
}


def _node_colours(graphs: Collection) -> Array:
    shape = len(graphs), int(graphs.sizes[0])
    if graphs.labels is None:
        return np.full(shape, scramble(np.zeros(1))[0])
    return scramble(graphs.labels).reshape(shape)


def _pair_colours(graphs: Collection) -> Array:
    """From both labels, whether u = v, and the edges between u and v."""
    nodes, adjacency = _node_colours(graphs), graphs.adjacency()
    loops = adjacency.diagonal(axis1=1, axis2=2)  # [G, n]
    nodes = combine(nodes, loops.astype(np.uint64))
    # One number holds the count of edges u → v, that of edges v → u, and whether u = v.
    is_same_node = np.eye(nodes.shape[1], dtype=np.int64)
    links = (adjacency << 32) | (adjacency.swapaxes(-1, -2) << 1) | is_same_node  # [G, n, n]
    return combine(nodes[:, :, None], links.view(np.uint64), nodes[:, None, :])


def _sparse(graphs: Collection) -> Any:
    """Row v holds the nodes that v hears from."""
    from scipy.sparse import csr_array

    ones = np.ones(len(graphs.sources), np.uint64)
    return csr_array((ones, graphs.sources, graphs.row_starts), shape=(graphs.num_nodes,) * 2)


def _distances(graphs: Collection) -> Array:
    """``[g, v, w]`` is how many steps a message needs from w to v, or n if it never arrives."""
    n = int(graphs.sizes[0])
    if n > 64:
        from scipy.sparse import csr_matrix
        from scipy.sparse.csgraph import shortest_path

        # A matrix made from its parts has 32-bit indices, which older SciPy needs here.
        arrays = (_sparse(graphs.take(np.array([g]))) for g in range(len(graphs)))
        each = (csr_matrix((one.data, one.indices, one.indptr), one.shape) for one in arrays)
        return np.stack([shortest_path(one, "D", unweighted=True).clip(max=n) for one in each])
    # Floyd and Warshall, on all the small graphs at once.
    steps = np.where(graphs.adjacency().swapaxes(-1, -2) > 0, np.uint8(1), np.uint8(n))
    steps[:, range(n), range(n)] = 0
    for via in range(n):
        np.minimum(steps, steps[:, :, via, None] + steps[:, None, via, :], out=steps)
    return steps


def _limb(codes: Array, place: int) -> Array:
    """One third of each code's bits, as a float: few enough for products to be exact."""
    bits = codes >> (place * _LIMB_BITS)
    bits &= (1 << _LIMB_BITS) - 1
    return bits.view(np.int64).astype(np.float64)


def _exact_product(left: Array, right: Array) -> Array:
    """The product of two matrices of limbs, at the speed of floats and with no rounding."""
    slices = [slice(w, w + _EXACT_TERMS) for w in range(0, left.shape[-1], _EXACT_TERMS)]
    total: Array = (left[..., slices[0]] @ right[..., slices[0], :]).astype(np.int64)
    for terms in slices[1:]:
        total += (left[..., terms] @ right[..., terms, :]).astype(np.int64)
    return total.view(np.uint64)
