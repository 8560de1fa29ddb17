"""Reads likely feature widths and category counts off a module, the likeliest first."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

_NODE_WIDTHS = ("in_channels", "in_features", "in_dim", "input_dim", "in_feats", "num_features")
_OTHER_WIDTHS = ("channels", "input_size", "embed_dim", "normalized_shape", "hidden_channels")
_EDGE_WIDTHS = ("edge_dim", "edge_channels", "in_edge_channels")
_CATEGORIES = {
    "node": ("num_node_types", "num_types"),
    "edge": ("num_relations", "num_edge_types"),
}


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
    """``others`` are the sizes of any other tensors that the model holds."""
    declared, fan_ins = list(_declared(root, _NODE_WIDTHS + _OTHER_WIDTHS)), _fan_ins(root)
    if not fan_ins:  # A width of one then only broadcasts, and would test little.
        declared = [width for width in declared if width > 1]
    first = (declared + fan_ins)[:2]
    # A first layer often takes two nodes' features, or features and a few more columns.
    joined = [width for size in first for width in (size // 2, size // 3, size - 1, size - 3)]
    widths = [*first[:1], *declared, *fan_ins, 4, *others, *joined, *range(1, 17)]
    if any(map(nn.parameter.is_lazy, root.parameters())):  # It takes any width.
        widths.insert(0, 4)
    return [width for width in dict.fromkeys(widths) if width > 0][:32]


def edge_widths(root: nn.Module) -> list[int]:
    sizes = list(dict.fromkeys([*_declared(root, _NODE_WIDTHS), *_fan_ins(root)]))[:8]
    joined = [size - times * other for size in sizes for other in sizes for times in (1, 2)]
    widths = [*_declared(root, _EDGE_WIDTHS), 3, *sizes, *joined, *range(1, 9)]
    return [width for width in dict.fromkeys(widths) if width > 0][:24]


def declares_edge_features(root: nn.Module) -> bool:
    return any(_declared(root, _EDGE_WIDTHS))


def category_counts(root: nn.Module, group: str) -> list[int]:
    tables = sorted({m.num_embeddings for m in root.modules() if isinstance(m, nn.Embedding)})
    return list(dict.fromkeys([*_declared(root, _CATEGORIES[group]), *tables[::-1], 2, 1]))


def table_columns(root: nn.Module) -> list[tuple[int, ...]]:
    """The sizes of each group of embedding tables, for integer features with several columns."""
    groups = [
        [getattr(child, "num_embeddings", 0) for child in m.children()] for m in root.modules()
    ]
    found = [tuple(filter(None, sizes)) for sizes in groups]
    return sorted(
        {sizes for sizes in found if len(sizes) > 1}, key=lambda sizes: (-len(sizes), sizes)
    )
