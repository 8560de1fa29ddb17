"""DGL's message passing in plain torch, for a call whose every step must be seen.

DGL's own kernels write into tensors from outside torch. These give the same results by gathering
and scattering, and stand in for them for the length of one call.
"""

import operator
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

_OPERATIONS: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "dot": lambda left, right: (left * right).sum(-1, keepdim=True),
    "copy_lhs": lambda left, right: left,
    "copy_rhs": lambda left, right: right,
}


def _ends(graph: Any) -> tuple[Tensor, Tensor]:
    source, target, _ = graph.edges(0, "eid")
    return source.long(), target.long()


def _reduced(how: str, rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """The sum, maximum or minimum of each group's rows. As in DGL, an empty maximum is -inf."""
    start = {"sum": 0.0, "max": -torch.inf, "min": torch.inf}[how]
    index = groups.view(-1, *[1] * (rows.dim() - 1)).expand_as(rows)
    result = rows.new_full((count, *rows.shape[1:]), start)
    torch_name = {"sum": "sum", "max": "amax", "min": "amin"}[how]
    return result.scatter_reduce(0, index, rows, torch_name)


def _spmm(graph: Any, operation: str, how: str, of_nodes: Any, of_edges: Any) -> Tensor:
    """Make a message of each edge and its source node, and reduce the messages at each target."""
    source, target = _ends(graph)
    messages = _OPERATIONS[operation](None if of_nodes is None else of_nodes[source], of_edges)
    _, target_type = graph.metagraph.find_edge(0)
    return _reduced(how, messages, target, graph.num_nodes(target_type))


def _sddmm(
    graph: Any, operation: str, left: Any, right: Any, left_of: str = "u", right_of: str = "v"
) -> Any:
    """Combine two operands on each edge. Each is of its source "u", target "v" or edge "e"."""
    source, target = _ends(graph)

    def on_edges(values: Tensor | None, of: str) -> Tensor | None:
        if values is None or of == "e":
            return values
        return values[source if of == "u" else target]

    return _OPERATIONS[operation](on_edges(left, left_of), on_edges(right, right_of))


def _edge_softmax(graph: Any, scores: Tensor, eids: Any = None, norm_by: str = "dst") -> Tensor:
    source_type, target_type = graph.metagraph.find_edge(0)
    source, target = _ends(graph)
    groups = target if norm_by == "dst" else source
    count = graph.num_nodes(target_type if norm_by == "dst" else source_type)
    powers = (scores - _reduced("max", scores, groups, count)[groups]).exp()
    return powers / _reduced("sum", powers, groups, count)[groups]


def _segment_reduce(how: str, rows: Tensor, offsets: Tensor) -> Tensor:
    sizes = offsets.diff()
    return _reduced(how, rows, torch.repeat_interleave(sizes.long()), len(sizes))


_KERNELS = {
    ("dgl.ops.spmm", "gspmm_internal"): _spmm,
    ("dgl.ops.sddmm", "gsddmm_internal"): _sddmm,
    ("dgl.ops.edge_softmax", "edge_softmax_internal"): _edge_softmax,
    ("dgl.backend", "segment_reduce"): _segment_reduce,
}


@contextmanager
def dgl_in_torch() -> Iterator[None]:
    """Replace DGL's kernels inside the block. This does nothing unless DGL is imported."""
    with ExitStack() as stack:
        for (module, name), kernel in _KERNELS.items():
            if hasattr(sys.modules.get(module), name):
                stack.enter_context(patch.object(sys.modules[module], name, kernel))
        yield
