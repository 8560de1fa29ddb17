"""Finds the lists in an example that have one item for each graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from gnncheck.containers import children, tensors
from gnncheck.encode.tensors import is_array
from gnncheck.generators.spec.nesting import require_shallow
from gnncheck.unimported import BaseData, Batch


def find_graph_lists(arguments: Mapping[str, Any]) -> list[Sequence[Any]]:
    """Lists of one length whose items are alike, if nothing outside them describes nodes."""
    parts = [part for name, value in arguments.items() for part in _outermost(value, name)]
    lists = [part for part in parts if not is_array(part)]
    if not lists or len({len(each) for each in lists}) > 1:
        return []
    if any(map(is_list_of_data, lists)):
        return lists
    count = len(lists[0])
    if not all(_has_a_row_for_each_item(part, count) for part in parts if is_array(part)):
        return []
    first_items = [tensor for each in lists for _, tensor in tensors(each[0], "")]
    # Sparse matrices of one size are more likely several views of one graph.
    has_edges = any(_may_be_edges(each) and each.layout == torch.strided for each in first_items)
    has_edges_and_features = has_edges and len(first_items) > 1
    return lists if sizes_differ(lists) or (has_edges_and_features and count > 1) else []


def _has_a_row_for_each_item(array: Any, count: int) -> bool:
    """``[graphs, F]``, or one number. Edges of ``[2, E]`` beside a list of two are not that."""
    if not hasattr(array, "shape") or any(_may_be_edges(each) for _, each in tensors(array, "")):
        return False
    return array.shape[:1] in ((), (count,))


def _may_be_edges(tensor: torch.Tensor) -> bool:
    is_table_of_integers = tensor.dim() == 2 and not tensor.is_floating_point()
    return is_table_of_integers or tensor.layout != torch.strided


def sizes_differ(lists: Sequence[Sequence[Any]]) -> bool:
    """Whether some tensor of floats differs in length between the items of a list."""
    for each in lists:
        shapes = [
            [t.shape[:1] for _, t in tensors(item, "") if t.is_floating_point()] for item in each
        ]
        if any(len(set(sizes)) > 1 for sizes in zip(*shapes, strict=True)):
            return True
    return False


def is_list_of_data(value: Sequence[Any]) -> bool:
    return all(isinstance(item, BaseData) and not isinstance(item, Batch) for item in value)


def _outermost(value: Any, path: str, depth: int = 0) -> Iterator[Any]:
    """The arrays in a value, and its lists of alike items, which are not looked into."""
    require_shallow(path, depth)
    if is_array(value) or (type(value) in (list, tuple) and _are_alike(value)):
        yield value
    else:
        for step, item in children(value) or ():
            yield from _outermost(item, path + step, depth + 1)


def _are_alike(items: Sequence[Any]) -> bool:
    layouts = [{path: (t.dim(), t.dtype) for path, t in tensors(item, "")} for item in items]
    has_rows = bool(layouts) and any(rank for rank, _ in layouts[0].values())
    return has_rows and all(layout == layouts[0] for layout in layouts)
