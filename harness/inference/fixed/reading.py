"""Decides whether a call shows a model of one fixed graph, and what follows its nodes.

Take a recommender with a table of users, a table of items and a sparse matrix of purchases:

1. The matrix proposes the nodes: there are as many as it has rows.
2. The model cannot take a node more, so that number is part of it.
3. A search finds what must be renumbered together for its scores to stay the same: both tables,
   both axes of the matrix, and the ids among the arguments. That is its *numbering*.
4. The numbering moves arrays that the model holds and reads. So it is made for this one graph.
"""

from typing import NamedTuple

from gnncheck.inference.fixed.blocks import Numbering, find_numbering
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import Nodes, is_dense_floats, is_dense_graph, propose_nodes
from gnncheck.inference.fixed.one_size import has_one_size
from gnncheck.inference.fixed.samples import with_fewer_samples
from gnncheck.inference.symmetry.search import SymmetrySearch


class FixedReading(NamedTuple):
    """``example`` is the user's call, as it was simplified for the search."""

    example: HeldExample
    nodes: Nodes
    numbering: Numbering


def read_fixed_graph(example: HeldExample) -> FixedReading | None:
    """The reading, or None for a model that holds nothing about its nodes.

    For most such models, no call is needed to tell.
    """
    nodes = propose_nodes(example) if example.held else None
    if nodes is None or not has_one_size(example, nodes):
        return None

    example = _simplified(example, nodes.count)
    outputs = example.outputs({})
    if not outputs or any(values.dtype.kind != "f" for values in outputs.values()):
        return None

    # A dense readout has a weight for each node too. It must stay in place, so that the laws find
    # that fault. Deleting it from `arrays` hides it from the search.
    summed = _summed_over_nodes(example, nodes.count)
    has_node_outputs = any(nodes.count in values.shape for values in outputs.values())
    for path in summed & example.weights:
        if path in example.uses.layers or not has_node_outputs:
            del example.arrays[path]

    numbering = find_numbering(example, nodes)
    if nodes.graph is None and not numbering.is_respected:  # Nothing shows these to be nodes.
        return None
    # Neither of these kinds of array shows, on its own, that the model is made for one graph.
    signs = example.held.keys() - summed - _arbitrary_squares(example, nodes.count)
    if not _reads_any(example, nodes, [path for path in numbering.paths if path in signs]):
        return None
    return FixedReading(example, nodes, numbering)


def _simplified(example: HeldExample, num_nodes: int) -> HeldExample:
    """The call with few samples, no ties among its weights, and an axis for flattened nodes."""
    template = example.template.copy()
    template.perturb(seed=1)
    arguments = with_fewer_samples(example, num_nodes)
    simplified = HeldExample(template, arguments, example.positional, example.own_call)
    for path, array in simplified.features.items():
        lacks_node_axis = array.dim() > 1 and num_nodes not in array.shape
        if lacks_node_axis and array.shape[-1] % num_nodes == 0 and path in arguments:
            simplified.unflatten(path, array.dim() - 1, num_nodes)  # [B, N * C] to [B, N, C]
    return simplified


def _summed_over_nodes(example: HeldExample, num_nodes: int) -> set[str]:
    """The held arrays whose axis for the nodes is always summed away, as ``w`` in ``w @ h``."""
    summed = set()
    for path, array in example.held.items():
        has_node_axis = is_dense_floats(array) and num_nodes in array.shape
        is_adjacency = path not in example.weights and is_dense_graph(array)
        if has_node_axis and not is_adjacency and example.uses.is_summed_over(path, num_nodes):
            summed.add(path)
    return summed


def _arbitrary_squares(example: HeldExample, num_nodes: int) -> set[str]:
    """Held ``[N, N]`` that are neither trained nor like a graph. They only tell nodes by number."""
    return {
        path
        for path, array in example.held.items()
        if array.shape == (num_nodes, num_nodes) and is_dense_floats(array)
        if path not in example.weights and not is_dense_graph(array)
    }


def _reads_any(example: HeldExample, nodes: Nodes, paths: list[str]) -> bool:
    """Whether the model makes use of any of these held arrays."""
    # A model that sends messages along its graph and then loses them is still made for it.
    untrained = set(paths) - example.weights
    if nodes.graph is not None and untrained & example.uses.touched:
        return True
    search = SymmetrySearch(example)
    return any(search.affects_outputs(path) for path in paths)
