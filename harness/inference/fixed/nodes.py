"""Proposes how many nodes a model is made for, and which arrays hold its graph.

``given`` arrays are the call's arguments, and ``held`` ones are the model's own. A *line* is one
row or column of an index, such as the sources of the edges. A *table* is a held array that may have
a row for each node, such as an embedding.

``uses()`` records one call of the model. Its ``picked`` has, for each index, the lengths of the
axes that it indexed. Its ``routes`` are the indices that did more than look up rows of a weight.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.holdings import HELD
from gnncheck.inference.fixed.uses import Uses
from gnncheck.inference.symmetry.places import Values, lines_of

#: A smaller square is more likely a cell or a rotation than a graph.
FEWEST_NODES = 4


@dataclass(frozen=True)
class Nodes:
    """A proposal.

    Attributes:
        sizes: one count, or one for each side of a graph whose sides are numbered apart.
        ends: the lines of its edge list, if it has one. A list of triples has three.
        copies: how many copies of the nodes lie end to end in some arrays, as in a batch.
        is_sure: there is a graph, given or learnt. If not, only a symmetry shows these to be nodes.
    """

    sizes: tuple[int, ...]
    ends: tuple[Values, ...] = ()
    copies: int = 1
    is_sure: bool = True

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


def edge_lists(arrays: Mapping[str, Tensor]) -> list[tuple[Values, ...]]:
    """Lists of pairs or triples that may be edges, each by its lines, the likeliest first."""
    indices = {path: array for path, array in arrays.items() if is_index(array)}
    found = [tuple(lines_of(path, array)) for path, array in indices.items()]
    found = [lines for lines in found if len(lines) > 1]
    # Two vectors among the arguments are more likely the pairs that the model is asked about.
    vectors = [path for path in indices if path.startswith(HELD) and indices[path].dim() == 1]
    for first, second in combinations(vectors, 2):
        sources, targets = indices[first], indices[second]
        if len(sources) != len(targets):
            continue
        has_more_edges_than_nodes = len(sources) > sources.max() + 1
        if has_more_edges_than_nodes:
            found.append((Values(first), Values(second)))

    def lines_in(lines: tuple[Values, ...]) -> list[Tensor]:
        return [line.of(arrays[line.path]) for line in lines]

    def names_nodes(lines: tuple[Values, ...]) -> bool:
        values = torch.stack(lines_in(lines))
        return bool(values.min() >= 0 and values.max() + 1 >= FEWEST_NODES)

    def unlikeliness(lines: tuple[Values, ...]) -> tuple[bool, int]:
        return _may_be_categories(lines), -len(lines_in(lines)[0])

    return sorted(filter(names_nodes, found), key=unlikeliness)


def _may_be_categories(lines: tuple[Values, ...]) -> bool:
    """An argument of ``[E, 2]`` or ``[E, 3]`` may as well hold the types of bonds."""
    is_two_rows = len(lines) == 2 and lines[0].axis == 0
    return not is_two_rows and not lines[0].path.startswith(HELD)


def propose_nodes(example: HeldExample, uses: Callable[[], Uses]) -> Nodes | None:
    """The nodes by the plainest sign of a graph, or None if there is no sign.

    In order: a square sparse matrix, an edge list, a dense matrix, a rectangular sparse one, a
    table of neighbours, and a table as long as an axis of the features. ``uses`` records the call,
    and is a function so that most models are spared that.
    """
    untrained = {path: each for path, each in example.arrays.items() if path not in example.weights}
    return (
        _by_square_matrix(untrained, example, is_graph=_is_sparse_square)
        or _by_edge_list(untrained, example, uses)
        or _by_square_matrix(untrained, example, is_graph=is_dense_graph)
        or _by_sparse_rectangle(untrained, example)
        or _by_neighbour_table(example, uses)
        or _by_table_length(example, uses)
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


def _by_edge_list(
    arrays: Mapping[str, Tensor], example: HeldExample, uses: Callable[[], Uses]
) -> Nodes | None:
    for lines in edge_lists(arrays):
        nodes = _of_edge_list(lines, example, uses)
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


def _by_neighbour_table(example: HeldExample, uses: Callable[[], Uses]) -> Nodes | None:
    """From a held index of ``[N, neighbours]``, whose entries pick among N rows."""
    is_given_only_ids = all(is_index(each) and each.dim() == 1 for each in example.given.values())
    if not is_given_only_ids:
        return None
    for path, array in example.held.items():
        is_table = is_index(array) and array.dim() == 2 and len(array) >= FEWEST_NODES
        if is_table and len(array) in uses().picked[path]:
            return Nodes((len(array),))
    return None


def _by_table_length(example: HeldExample, uses: Callable[[], Uses]) -> Nodes | None:
    """From a table as long as an axis of the features, above all if a graph is learnt for it."""
    sizes = sizes_of_tables(example.given, example.held)
    if not sizes:
        return None
    if with_learnt_graph := sizes & uses().learnt_squares:
        return Nodes((max(with_learnt_graph),))
    return Nodes((max(sizes),), is_sure=False)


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


def _as_copies(lines: tuple[Values, ...], total: int, example: HeldExample) -> Nodes | None:
    """The nodes of one copy, if the edges are several copies of one graph, end to end.

    A batch of signals may come so.
    """
    lengths = _table_lengths(example)
    if total in lengths:  # Some table has a row for each of all the nodes.
        return None
    ends = torch.stack([line.of(example.arrays[line.path]) for line in lines])  # [2, E]
    for count in sorted(lengths):
        if not FEWEST_NODES <= count < total or total % count:
            continue
        copies = total // count
        in_first = ends[:, (ends < count).all(0)]
        repeated = torch.cat([in_first + number * count for number in range(copies)], dim=1)
        if torch.equal(ends, repeated):
            return Nodes((count,), copies=copies)
    return None


def _of_edge_list(
    lines: tuple[Values, ...], example: HeldExample, uses: Callable[[], Uses]
) -> Nodes | None:
    """The nodes that these lines would be the edges of, or None if they seem to be no edges."""
    highest = [int(line.of(example.arrays[line.path]).max()) for line in lines]
    fewest_nodes = max(highest) + 1
    features = [array for array in example.given.values() if not is_index(array)]
    given_lengths = {length for array in features for length in array.shape}
    if fewest_nodes in given_lengths and not _may_be_categories(lines):
        return _as_copies(lines, fewest_nodes, example) or Nodes((fewest_nodes,), lines)
    has_rows_enough = sum(_table_lengths(example)) >= fewest_nodes or any(
        length >= fewest_nodes for length in given_lengths
    )
    if not has_rows_enough:
        return None
    sizes = _sizes_by_use(lines, highest, given_lengths, _table_lengths(example), uses())
    return None if sizes is None else Nodes(sizes, lines)


def _sizes_by_use(
    lines: tuple[Values, ...],
    highest: list[int],
    given_lengths: set[int],
    held_lengths: set[int],
    uses: Uses,
) -> tuple[int, ...] | None:
    """``Nodes.sizes`` by the axes that the lines index, since the last nodes may have no edge.

    ``highest`` has the largest entry of each line. Gives None if the lines only look up weights,
    or if no axis is long enough.
    """
    indexed = sorted({size for line in lines for size in uses.picked[line.path]})
    only_looks_up = indexed and not any(line.path in uses.routes for line in lines)
    if only_looks_up:
        return None
    # For each line, the shortest indexed axis that its entries fit, or 0.
    sides = [next((size for size in indexed if size > each), 0) for each in highest]
    has_two_tables = len(lines) == 2 and sides[0] != sides[1] and set(sides) <= held_lengths
    if has_two_tables:
        return tuple(sides)
    concatenated = {sum(length for length, _ in parts) for parts in uses.joins}
    for lengths in (indexed, given_lengths | held_lengths | concatenated):
        if fitting := [length for length in lengths if length > max(highest)]:
            return (min(fitting),)
    return None
