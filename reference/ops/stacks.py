"""A batch as stacks of graphs of one size, for layers that need a matrix for each graph.

Nothing is padded, so no layer needs a mask, and a small graph never pays for a large batch-mate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnncheck.reference.errors import InputError
from gnncheck.reference.limits import require_bytes
from gnncheck.reference.ops.aggregation import aggregate, group_sizes
from gnncheck.reference.ops.inputs import checked_batch, checked_edges


@dataclass(frozen=True)
class Stack:
    """B graphs of n nodes each.

    Attributes:
        graphs: ``[B]``, their numbers in the batch.
        nodes: ``[B, n]``, their nodes' numbers in the batch.
        edge_index: ``[2, E]``, in which node v of graph b is b·n + v.
    """

    graphs: Tensor
    nodes: Tensor
    edge_index: Tensor

    def matrices(self, source: Tensor, target: Tensor, values: Tensor) -> Tensor:
        """``[B, n, n]``, with the value of an edge j → i added at ``[b, i, j]``."""
        count, n = self.nodes.shape
        return aggregate(values, target * n + source % n, count * n * n).view(count, n, n)

    def adjacency(self, dtype: torch.dtype) -> Tensor:
        source, target = self.edge_index
        return self.matrices(source, target, torch.ones_like(source, dtype=dtype))


def split_by_size(
    x: Tensor, edge_index: Tensor | None, batch: Tensor | None, batch_size: int | None = None
) -> tuple[list[Stack], int]:
    """The stacks, and the number of graphs. A graph with no nodes is in no stack."""
    if edge_index is None:
        edge_index = torch.empty(2, 0, dtype=torch.long, device=x.device)
    edges = torch.stack(checked_edges(edge_index, len(x)))
    owner, count = checked_batch(batch, x, batch_size)
    if not len(x):
        return [], count
    places = torch.arange(len(x), device=x.device)
    if count == 1:
        return [Stack(owner[:1], places.unsqueeze(0), edges)], count
    if (across := (owner[edges[0]] != owner[edges[1]]).nonzero()).numel():
        source, target = edges[:, across[0, 0]].tolist()
        raise InputError(f"the edge {source} → {target} joins two graphs of the batch")

    size = group_sizes(owner, count)[owner]
    order = (size * count + owner).argsort(stable=True)
    sizes, node_counts = size[order].unique_consecutive(return_counts=True)
    edge_stack, edge_order = torch.searchsorted(sizes, size[edges[1]]).sort(stable=True)
    renumbered = torch.empty_like(order).scatter_(0, order, places)[edges[:, edge_order]]
    stacks, start = [], 0
    for n, nodes, own_edges in zip(
        sizes.tolist(),
        order.split(node_counts.tolist()),
        renumbered.split(group_sizes(edge_stack, len(sizes)).tolist(), dim=1),
        strict=True,
    ):
        stacks.append(Stack(owner[nodes[::n]], nodes.view(-1, n), own_edges - start))
        start += len(nodes)
    return stacks, count


def by_node(stacks: Sequence[Stack], parts: Sequence[Tensor], empty: Tensor) -> Tensor:
    """Write each stack's ``[B, n, d]`` part into the rows of ``empty``, in the batch's order."""
    return _placed([s.nodes.flatten() for s in stacks], [p.flatten(0, 1) for p in parts], empty)


def by_graph(stacks: Sequence[Stack], parts: Sequence[Tensor], empty: Tensor) -> Tensor:
    """Write each stack's ``[B, d]`` part into the rows of ``empty``, in the batch's order."""
    return _placed([stack.graphs for stack in stacks], parts, empty)


def _placed(rows: list[Tensor], parts: Sequence[Tensor], empty: Tensor) -> Tensor:
    if not parts:
        return empty
    return empty.index_copy(0, torch.cat(rows), torch.cat(list(parts)).to(empty.dtype))


def count_pairs(stacks: Sequence[Stack]) -> int:
    """How many ordered pairs of nodes share a graph."""
    return sum(stack.nodes.numel() * stack.nodes.shape[1] for stack in stacks)


def require_room(what: str, stacks: Sequence[Stack], needed_bytes: int, max_memory: float) -> None:
    """Refuse a batch before the memory is taken. ``max_memory`` is in gigabytes."""
    largest = max((stack.nodes.shape[1] for stack in stacks), default=0)
    what = f"{what}, on a batch whose largest graph has {largest:,} nodes,"
    require_bytes(what, needed_bytes, max_memory, "use fewer or smaller graphs")
