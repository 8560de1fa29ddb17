"""Proposes how many nodes a model is made for, and which arrays hold its graph.

*Given* arrays are the call's arguments, and *held* ones are the model's own. A *line* is one row
or column of an index, such as the sources of the edges. A *table* is a held array that may have a
row for each node, such as an embedding.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import torch
from torch import Tensor

from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.holdings import HELD
from gnncheck.inference.symmetry.places import IndexValues, index_slices

#: A smaller square is more likely a cell or a rotation than a graph.
FEWEST_NODES = 4


@dataclass(frozen=True)
class Nodes:
    """A proposal.

    Attributes:
        sizes: one count, or one for each side of a graph whose sides are numbered apart.
        ends: the lines of its edge list, if it has one. A list of triples has three.
        copies: how many copies of the nodes lie end to end in some arrays, as in a batch.
        graph: "stored" in some array, or "learnt" from tables. With None, the nodes are only a size
            that a table and the features share.
    """

    sizes: tuple[int, ...]
    ends: tuple[IndexValues, ...] = ()
    copies: int = 1
    graph: Literal["stored", "learnt"] | None = "stored"

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def has_held_list(self) -> bool:
        return any(line.path.startswith(HELD) for line in self.ends)


def is_index(array: Tensor) -> bool:
    return array.layout == torch.strided and array.dtype in (torch.int32, torch.int64)


def is_dense_floats(array: Tensor) -> bool:
    return array.layout == torch.strided and array.is_floating_point()


def is_sparse_matrix(array: Tensor) -> bool:
    return array.layout != torch.strided and array.dim() >= 2 and min(array.shape[-2:]) > 1


def stacked_lines(lines: Iterable[IndexValues], arrays: Mapping[str, Tensor]) -> Tensor:
    """``[lines, E]``: their values, one line above the other."""
    return torch.stack([line.of(arrays[line.path]) for line in lines])


def is_dense_graph(array: Tensor) -> bool:
    """``[N, N]`` or a stack of them, which is neither a causal mask nor a random projection."""
    is_square = array.dim() >= 2 and array.shape[-1] == array.shape[-2] >= FEWEST_NODES
    if not (is_square and is_dense_floats(array)):
        return False
    is_triangular = not (array.triu(1).any() and array.tril(-1).any())
    if is_triangular:
        return False
    has_gaps = bool((array == 0).any())
    return has_gaps or bool((array >= 0).all()) or torch.allclose(array, array.mT, atol=1e-6)


def edge_lists(arrays: Mapping[str, Tensor]) -> list[tuple[IndexValues, ...]]:
    """Lists of pairs or triples that may be edges, each by its lines, the likeliest first."""
    indices = {path: array for path, array in arrays.items() if is_index(array)}
    found = [tuple(index_slices(path, array)) for path, array in indices.items()]
    found = [lines for lines in found if len(lines) > 1]
    # Two vectors among the arguments are more likely the pairs that the model is asked about.
    vectors = [path for path in indices if path.startswith(HELD) and indices[path].dim() == 1]
    for first, second in combinations(vectors, 2):
        sources, targets = indices[first], indices[second]
        if len(sources) != len(targets):
            continue
        has_more_edges_than_nodes = len(sources) > sources.max() + 1
        if has_more_edges_than_nodes:
            found.append((IndexValues(first), IndexValues(second)))

    def names_nodes(lines: tuple[IndexValues, ...]) -> bool:
        values = stacked_lines(lines, arrays)
        return bool(values.min() >= 0 and values.max() + 1 >= FEWEST_NODES)

    def unlikeliness(lines: tuple[IndexValues, ...]) -> tuple[bool, int]:
        num_edges = stacked_lines(lines, arrays).shape[1]
        return _may_be_categories(lines), -num_edges

    return sorted(filter(names_nodes, found), key=unlikeliness)


def _may_be_categories(lines: tuple[IndexValues, ...]) -> bool:
    """Whether it is an argument of ``[E, 2]`` or ``[E, 3]``, which may hold types of bonds."""
    is_two_rows = len(lines) == 2 and lines[0].axis == 0
    return not is_two_rows and not lines[0].path.startswith(HELD)


def propose_nodes(example: HeldExample) -> Nodes | None:
    """The nodes by the plainest sign of a graph, or None if there is no sign."""
    untrained = {path: each for path, each in example.arrays.items() if path not in example.weights}
    return (
        _by_square_matrix(untrained, example, is_graph=_is_sparse_square)
        or _by_edge_list(untrained, example)
        or _by_square_matrix(untrained, example, is_graph=is_dense_graph)
        or _by_sparse_rectangle(untrained, example)
        or _by_neighbour_table(example)
        or _by_table_length(example)
    )


def _is_sparse_square(array: Tensor) -> bool:
    return is_sparse_matrix(array) and array.shape[-1] == array.shape[-2]


def _by_square_matrix(
    arrays: Mapping[str, Tensor], example: HeldExample, is_graph: Callable[[Tensor], bool]
) -> Nodes | None:
    given = example.given
    for path, array in arrays.items():
        if is_graph(array) and (path in given or _fits_the_features(array.shape[-1], example)):
            return Nodes((array.shape[-1],))
    return None


def _by_edge_list(arrays: Mapping[str, Tensor], example: HeldExample) -> Nodes | None:
    for lines in edge_lists(arrays):
        nodes = _of_edge_list(lines, example)
        is_given = lines[0].path in example.given
        if nodes is not None and (is_given or _fits_the_features(nodes.count, example)):
            return nodes
    return None


def _by_sparse_rectangle(arrays: Mapping[str, Tensor], example: HeldExample) -> Nodes | None:
    for matrix in filter(is_sparse_matrix, arrays.values()):
        table_lengths = _table_lengths(example)
        if set(matrix.shape) <= table_lengths:
            return Nodes(tuple(matrix.shape[-2:]))  # Users by items.
        if matrix.dim() == 2:
            shorter, longer = sorted(matrix.shape)
            if longer % shorter == 0 and shorter in table_lengths:
                return Nodes((shorter,), copies=longer // shorter)  # Relations, side by side.
    return None


def _by_neighbour_table(example: HeldExample) -> Nodes | None:
    """From a held index of ``[N, neighbours]``, whose entries pick among N rows."""
    is_given_only_ids = all(is_index(each) and each.dim() == 1 for each in example.given.values())
    if not is_given_only_ids:
        return None
    for path, array in example.held.items():
        is_table = is_index(array) and array.dim() == 2 and len(array) >= FEWEST_NODES
        if is_table and len(array) in example.uses.picked.get(path, ()):
            return Nodes((len(array),))
    return None


def _by_table_length(example: HeldExample) -> Nodes | None:
    """From a table as long as an axis of the features, preferring one behind a learnt graph."""
    sizes = sizes_of_tables(example.given, example.held)
    if not sizes:
        return None
    if with_learnt_graph := sizes & example.uses.learnt_squares:
        return Nodes((max(with_learnt_graph),), graph="learnt")
    return Nodes((max(sizes),), graph=None)


def sizes_of_tables(given: Mapping[str, Tensor], held: Mapping[str, Tensor]) -> set[int]:
    """The inner axes of signals, as in ``[B, T, N, C]``, for which the model holds rows."""
    signals = [array for array in given.values() if is_dense_floats(array)]
    inner = {size for array in signals for size in array.shape[1:-1]}
    tables = [array.squeeze() for array in held.values() if is_dense_floats(array)]
    lengths = {len(table) for table in tables if table.dim() == 2}
    return {size for size in inner & lengths if size >= FEWEST_NODES}


def _fits_the_features(count: int, example: HeldExample) -> bool:
    """Whether the given features, if any, have an axis of ``count`` rows or a multiple of that.

    A model that is given features of other rows holds no graph of these nodes.
    """
    features = [each for each in example.given.values() if is_dense_floats(each) and each.dim() > 1]
    lengths = [length for array in features for length in array.shape]
    has_fitting_axis = any(length % count == 0 for length in lengths)
    return not features or has_fitting_axis


def _table_lengths(example: HeldExample) -> set[int]:
    return {len(array) for array in example.held.values() if is_dense_floats(array)}


def _as_copies(lines: tuple[IndexValues, ...], total: int, example: HeldExample) -> Nodes | None:
    """The nodes of one copy, if the edges are several copies of one graph, end to end.

    A batch of signals may come so.
    """
    lengths = _table_lengths(example)
    if total in lengths:  # Some table has a row for each of all the nodes.
        return None
    ends = stacked_lines(lines, example.arrays)  # [2, E]
    for count in sorted(lengths):
        could_be_one_copy = FEWEST_NODES <= count < total and total % count == 0
        if not could_be_one_copy:
            continue
        copies = total // count
        in_first = ends[:, (ends < count).all(0)]
        repeated = torch.cat([in_first + number * count for number in range(copies)], dim=1)
        if torch.equal(ends, repeated):
            return Nodes((count,), copies=copies)
    return None


def _of_edge_list(lines: tuple[IndexValues, ...], example: HeldExample) -> Nodes | None:
    """The nodes that these lines would be the edges of, or None if they seem to be no edges."""
    highest = stacked_lines(lines, example.arrays).amax(dim=1).tolist()  # Of each line.
    fewest_nodes = max(highest) + 1
    features = [array for array in example.given.values() if not is_index(array)]
    given_lengths = {length for array in features for length in array.shape}
    if fewest_nodes in given_lengths and not _may_be_categories(lines):
        return _as_copies(lines, fewest_nodes, example) or Nodes((fewest_nodes,), lines)
    table_lengths = _table_lengths(example)
    if max([sum(table_lengths), *given_lengths]) < fewest_nodes:  # Nothing has rows enough.
        return None

    # The last nodes may have no edge. So count them by the axes that the lines were seen to index.
    uses = example.uses
    indexed = sorted({length for line in lines for length in uses.picked.get(line.path, ())})
    only_looks_up_weights = indexed and not any(line.path in uses.routes for line in lines)
    if only_looks_up_weights:
        return None
    sides = tuple(shortest_above(each, indexed) for each in highest)
    has_two_tables = len(sides) == 2 and sides[0] != sides[1] and set(sides) <= table_lengths
    if has_two_tables:
        return Nodes(sides, lines)
    # The nodes' rows may also be several tables that the model concatenates.
    concatenated = {sum(length for length, _ in parts) for parts in uses.joins}
    others = given_lengths | table_lengths | concatenated
    count = shortest_above(max(highest), indexed) or shortest_above(max(highest), others)
    return Nodes((count,), lines) if count else None


def shortest_above(entry: int, lengths: Iterable[int]) -> int:
    """The shortest of these axes that has a row of that number, or 0 if none has."""
    return min((length for length in lengths if length > entry), default=0)
