"""Finds the lists in an example that have one item for each graph.

In ``model([x1, x2], [adj1, adj2])`` both lists do. But a list may also hold the layers of one
graph, or its steps in time, and is then left alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from gnncheck.containers import children, tensors
from gnncheck.encode.tensors import is_array
from gnncheck.generators.spec.nesting import require_shallow
from gnncheck.unimported import BaseData, Batch


def find_graph_lists(arguments: Mapping[str, Any]) -> list[Sequence[Any]]:
    """All the lists of alike items if they hold graphs, and otherwise none."""
    parts = [part for name, value in arguments.items() for part in _outermost(value, name)]
    lists = [part for part in parts if not is_array(part)]
    arrays = [part for part in parts if is_array(part)]
    return lists if _hold_graphs(lists, arrays) else []


def _hold_graphs(lists: Sequence[Sequence[Any]], arrays: Sequence[Any]) -> bool:
    """Whether each item of these lists is one graph.

    ``arrays`` are those outside the lists. If any has other rows than one for each item, it
    describes nodes or edges that all the items share, so they belong to one graph.
    """
    lengths = {len(each) for each in lists}
    if len(lengths) != 1:
        return False
    if any(map(is_list_of_data, lists)):
        return True
    [count] = lengths
    if not all(_has_a_row_for_each_item(array, count) for array in arrays):
        return False
    if sizes_differ(lists):
        return True

    # Items of one size are graphs if each has edges and features. Sparse matrices do not count,
    # since they are more likely several views of one graph.
    first_item = [tensor for each in lists for _, tensor in tensors(each[0], "")]
    has_edges = any(_may_be_edges(each) and each.layout == torch.strided for each in first_item)
    has_features_too = len(first_item) > 1
    return count > 1 and has_edges and has_features_too


def _has_a_row_for_each_item(array: Any, count: int) -> bool:
    """Whether it is ``[count, ...]`` or one number, and cannot be edges such as ``[2, E]``."""
    if not hasattr(array, "shape") or any(_may_be_edges(each) for _, each in tensors(array, "")):
        return False
    return array.shape[:1] in ((), (count,))


def _may_be_edges(tensor: torch.Tensor) -> bool:
    is_table_of_integers = tensor.dim() == 2 and not tensor.is_floating_point()
    return is_table_of_integers or tensor.layout != torch.strided


def sizes_differ(lists: Sequence[Sequence[Any]]) -> bool:
    """Whether some tensor of floats differs in length between the items of a list.

    Integers do not count, since the steps or layers of one graph may each have their own edges.
    """
    for each in lists:
        by_item = map(_lengths_of_floats, each)  # [items, tensors]
        if any(len(set(lengths)) > 1 for lengths in zip(*by_item, strict=True)):
            return True
    return False


def _lengths_of_floats(item: Any) -> list[torch.Size]:
    return [tensor.shape[:1] for _, tensor in tensors(item, "") if tensor.is_floating_point()]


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
    """Whether all hold tensors of the same ranks and dtypes, and not only single numbers."""
    if not items:
        return False
    first, *others = map(_ranks_and_dtypes, items)
    has_rows = any(rank > 0 for rank, _ in first.values())
    return has_rows and all(other == first for other in others)


def _ranks_and_dtypes(item: Any) -> dict[str, tuple[int, torch.dtype]]:
    return {path: (tensor.dim(), tensor.dtype) for path, tensor in tensors(item, "")}
