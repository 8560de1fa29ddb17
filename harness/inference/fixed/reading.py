"""Decides whether an example shows a model of one fixed graph, and what follows its nodes."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.fixed.blocks import Numbering, find_numbering
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.holdings import HELD
from gnncheck.inference.fixed.nodes import Nodes, is_index, propose_nodes
from gnncheck.inference.fixed.samples import with_fewer_samples
from gnncheck.inference.fixed.uses import Uses
from gnncheck.inference.symmetry.places import Axis
from gnncheck.inference.symmetry.search import SymmetrySearch
from gnncheck.reference.errors import listing
from gnncheck.torch_models.copies import ModelCopy

#: A sparse array is made dense to add a node to it, unless it has more entries than this.
_MOST_TO_DENSIFY = 10**7


class FixedReading(NamedTuple):
    """``doubt`` says why a failure might be a misreading, if it might."""

    example: HeldExample
    nodes: Nodes
    numbering: Numbering
    doubt: str


def read_fixed_graph(
    template: ModelCopy, arguments: Mapping[str, Any], positional: int
) -> FixedReading | None:
    """None for a model that holds nothing about its nodes. Most take no call to tell."""
    example = HeldExample(template, arguments, positional)
    recorded = cache(lambda: Uses(example))
    nodes = propose_nodes(example, recorded)
    if nodes is None or not _may_hold_nodes(example, nodes) or _takes_a_node_more(example, nodes):
        return None
    outputs = example.outputs({})
    if not outputs or any(values.dtype.kind != "f" for values in outputs.values()):
        return None

    uses = recorded()
    example, numbering = _searched(example, nodes, uses)
    held = [place.path for place in numbering.places if place.path.startswith(HELD)]
    # A model that sends messages along its graph and then loses them is still made for it.
    touches_graph = nodes.is_sure and bool(uses.touched & (set(held) - example.weights))
    if not touches_graph and not any(map(SymmetrySearch(example).is_read, held)):
        return None
    if numbering.is_respected:
        return FixedReading(example, nodes, numbering, doubt="")
    if not nodes.is_sure:
        return None
    return FixedReading(example, nodes, numbering, _doubt(example, numbering, uses))


def _searched(example: HeldExample, nodes: Nodes, uses: Uses) -> tuple[HeldExample, Numbering]:
    """A weight that is summed over the nodes is a readout's, and stays in place."""
    of_nodes = {path for path in example.weights if nodes.count in example.arrays[path].shape}
    summed = {path for path in of_nodes if uses.is_summed_over(path, nodes.count)}
    searched = _for_the_search(example, nodes.count, left_out=summed)
    numbering = find_numbering(searched, nodes, uses)
    return searched, numbering


def _may_hold_nodes(example: HeldExample, nodes: Nodes) -> bool:
    """Whether the model stores edges, or arrays whose shapes allow a row for each node."""
    if len(nodes.sizes) > 1 or any(nodes.count in array.shape for array in example.held.values()):
        return True
    if nodes.has_held_list:
        return True
    lengths = [len(array) for array in example.held.values() if array.dim() == 2]
    has_features = any(nodes.count in each.shape for each in example.features.values())
    return not has_features and sum(lengths) >= nodes.count  # Its tables may be joined.


def _takes_a_node_more(example: HeldExample, nodes: Nodes) -> bool:
    """Whether it runs with a further node, so that a weight has the nodes' size by chance."""
    if nodes.has_held_list:  # It would run, and leave that node without edges.
        return False
    count, lists = nodes.count * nodes.copies, {line.path for line in nodes.ends}
    by_node = {
        path: array
        for path, array in example.given.items()
        if count in array.shape and path not in lists
    }
    if not any(array.is_floating_point() or len(array) == count for array in by_node.values()):
        return False

    if any(
        array.layout != torch.strided and array.numel() > _MOST_TO_DENSIFY
        for array in by_node.values()
    ):
        return False
    has_square = any(array.shape.count(count) > 1 for array in by_node.values())
    for every_axis in (True, False) if has_square else (True,):
        changes = {path: _grown(array, count, every_axis) for path, array in by_node.items()}
        if example.outputs(changes) is not None:
            return True
    return False


def _grown(array: Tensor, count: int, every_axis: bool) -> Tensor:
    """The array with its last row repeated along the first axis of length ``count``.

    With ``every_axis``, an array that is sparse or has zeros grows along all such axes.
    """
    axes = [axis for axis, length in enumerate(array.shape) if length == count]
    is_matrix = array.layout != torch.strided or bool((array == 0).any())
    dense = array.to_dense()
    for axis in axes if every_axis and is_matrix else axes[:1]:
        dense = torch.cat([dense, dense.narrow(axis, count - 1, 1)], axis)
    return dense if array.layout == torch.strided else dense.to_sparse(layout=array.layout)


def _for_the_search(example: HeldExample, count: int, left_out: Collection[str]) -> HeldExample:
    """The example with few samples, and no ties among its weights."""
    template = example.template.copy()
    template.perturb(seed=1)
    arguments = with_fewer_samples(example, count)
    searched = HeldExample(template, arguments, example.positional)
    for path in left_out:
        del searched.arrays[path]
    for path, array in searched.features.items():
        is_flat = array.dim() > 1 and count not in array.shape and array.shape[-1] % count == 0
        if is_flat and path in arguments:
            searched.unflatten(path, array.dim() - 1, count)
    return searched


def _doubt(example: HeldExample, numbering: Numbering, uses: Uses) -> str:
    """Why no symmetry may have been found, other than that the model has a fault."""
    sizes = {block.size for block in numbering.blocks}
    moved = {place.path for place in numbering.places}
    # An array of another library's cannot be followed, and so seems to come from elsewhere.
    if sizes & uses.unseen and moved <= uses.touched:
        return (
            "It reads an array with a row for each node that is neither an argument nor a tensor "
            "of the model, and so cannot be renumbered. Make it an attribute of the model."
        )
    count = numbering.blocks[0].size
    left = {path: each for path, each in example.arrays.items() if path not in moved}
    # Row pointers and tables with a padding row have one row more than there are nodes.
    longer = [
        path
        for path, array in left.items()
        if len(array) == count + 1 and path not in uses.layers
        if is_index(array) or (path.startswith(HELD) and array.dim() == 2)
    ]
    if longer:
        return f"{listing(longer)} stayed in place, but may belong to the {count} nodes."
    in_layers = [path for path in left if path in uses.layers and sizes & set(left[path].shape)]
    moves_both_axes_of_a_weight = any(
        Axis(path, 0) in numbering.places and Axis(path, 1) in numbering.places
        for path in example.weights
    )
    if len(in_layers) > 2 or moves_both_axes_of_a_weight:
        return f"It has {count} nodes, and layers of that width. Check it with another width."
    return ""
