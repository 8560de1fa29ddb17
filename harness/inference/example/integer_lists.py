"""Recognises nested Python lists of integers that stand for one array of an example.

[[1, 2], [0, 2], [0, 1]]    a table, such as two neighbours for each node
[[1, 2], [0], [0]]          ragged lists: the neighbours of each node
[[0, 1, 2], [3, 4]]         the nodes of each graph of a batch
"""

from typing import Any

import torch


def are_integer_lists(value: Any) -> bool:
    """Whether it is any of the three.

    A table needs three rows or more, since two lists may be the sources and the targets of edges.
    """
    is_long = isinstance(value, list | tuple) and len(value) > 2
    return (is_long and all(map(_is_list_of_integers, value))) or lists_nodes_by_graph(value)


def is_ragged(value: Any) -> bool:
    """Whether it holds lists of integers of unequal lengths, or Python sets of integers."""
    if not are_integer_lists(value) or lists_nodes_by_graph(value):
        return False
    return len(set(map(len, value))) > 1 or any(isinstance(item, set) for item in value)


def lists_nodes_by_graph(value: Any) -> bool:
    """Whether its items, laid end to end, count 0, 1, 2 and so on. They may be tensors."""
    if type(value) is not list or not value or not all(map(_may_list_nodes, value)):
        return False
    nodes = [int(node) for item in value for node in item]
    may_be_one_edge = len(nodes) <= 2  # [[0], [1]] may be a list of sources and a list of targets.
    return not may_be_one_edge and nodes == list(range(len(nodes)))


def _may_list_nodes(item: Any) -> bool:
    is_vector = isinstance(item, torch.Tensor) and item.dim() == 1 and item.dtype == torch.int64
    return (is_vector or _is_list_of_integers(item)) and len(item) > 0


def _is_list_of_integers(item: Any) -> bool:
    return isinstance(item, list | tuple | set) and all(type(each) is int for each in item)
