"""Reads likely feature widths and category counts off a module, the likeliest first."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from torch import nn

_NODE_WIDTHS = ("in_channels", "in_features", "in_dim", "input_dim", "in_feats", "num_features")
_OTHER_WIDTHS = ("channels", "input_size", "embed_dim", "normalized_shape", "hidden_channels")
_EDGE_WIDTHS = ("edge_dim", "edge_channels", "in_edge_channels")
_CATEGORIES = {
    "node": ("num_node_types", "num_types"),
    "edge": ("num_relations", "num_edge_types"),
}
#: The guesses for a model that shows no width, or takes any.
_USUAL_NODE_WIDTH, _USUAL_EDGE_WIDTH = 4, 3
#: As a last resort, every small width is tried.
_SMALL_NODE_WIDTHS, _SMALL_EDGE_WIDTHS = range(1, 17), range(1, 9)
#: Each guess costs a call of the model.
_MOST_NODE_WIDTHS, _MOST_EDGE_WIDTHS = 32, 24
#: Only the first layers take the inputs, so only so many of the layers' widths are looked into.
_FIRST_FOR_NODES, _FIRST_FOR_EDGES = 2, 8


def _declared(root: nn.Module, names: Iterable[str]) -> Iterator[int]:
    """The positive integers that the module or its submodules hold under these names."""
    for module in root.modules():
        for name in names:
            value: Any = getattr(module, name, None)
            value = value[0] if isinstance(value, tuple | list) and value else value
            if type(value) is int and value > 0:  # A lazy module says -1.
                yield value


def _fan_ins(root: nn.Module) -> list[int]:
    """The last axis of each weight, then the one before: either may be its input width."""
    weights = [w for w in root.parameters() if not nn.parameter.is_lazy(w) and w.dim() > 1]
    return [size for axis in (-1, -2) for w in weights if (size := w.shape[axis])]


def node_widths(root: nn.Module, others: Iterable[int] = ()) -> list[int]:
    """The widths of node features to try. ``others`` are the sizes of its other tensors."""
    declared, fan_ins = list(_declared(root, _NODE_WIDTHS + _OTHER_WIDTHS)), _fan_ins(root)
    if not fan_ins:  # A width of one then only broadcasts, and would test little.
        declared = [width for width in declared if width > 1]
    of_layers = declared + fan_ins

    # A first layer may take the features joined with something else.
    parts = []
    for size in of_layers[:_FIRST_FOR_NODES]:
        parts += [size // 2, size // 3]  # [x_i, x_j] and [x_i, x_j, x_j - x_i]
        parts += [size - 1, size - 3]  # [x, degree] and [x, pos]

    widths = [*of_layers, _USUAL_NODE_WIDTH, *others, *parts, *_SMALL_NODE_WIDTHS]
    takes_any_width = any(map(nn.parameter.is_lazy, root.parameters()))
    if takes_any_width:
        widths.insert(0, _USUAL_NODE_WIDTH)
    return _distinct(widths)[:_MOST_NODE_WIDTHS]


def edge_widths(root: nn.Module) -> list[int]:
    of_layers = _distinct([*_declared(root, _NODE_WIDTHS), *_fan_ins(root)])[:_FIRST_FOR_EDGES]
    # A layer may take the edge's features joined with those of one of its ends, or of both.
    parts = []
    for size, of_nodes in product(of_layers, repeat=2):
        parts += [size - of_nodes, size - 2 * of_nodes]
    declared = _declared(root, _EDGE_WIDTHS)
    widths = [*declared, _USUAL_EDGE_WIDTH, *of_layers, *parts, *_SMALL_EDGE_WIDTHS]
    return _distinct(widths)[:_MOST_EDGE_WIDTHS]


def _distinct(sizes: Iterable[int]) -> list[int]:
    """The positive ones in their order, each once."""
    return [size for size in dict.fromkeys(sizes) if size > 0]


def declares_edge_features(root: nn.Module) -> bool:
    return any(_declared(root, _EDGE_WIDTHS))


def category_counts(root: nn.Module, rows: str) -> list[int]:
    """The numbers of categories to try: those that the model states, then its embeddings' lengths.

    The last guesses, 2 and 1, fit nearly any table.
    """
    lengths = [each.num_embeddings for each in root.modules() if isinstance(each, nn.Embedding)]
    return _distinct([*_declared(root, _CATEGORIES[rows]), *sorted(lengths, reverse=True), 2, 1])


def table_columns(root: nn.Module) -> list[tuple[int, ...]]:
    """For each module that holds several embeddings, as for the columns of ``x``, their lengths."""
    groups = set()
    for module in root.modules():
        lengths = [getattr(child, "num_embeddings", 0) for child in module.children()]
        group = tuple(length for length in lengths if length)
        if len(group) > 1:
            groups.add(group)
    return sorted(groups, key=lambda group: (-len(group), group))
