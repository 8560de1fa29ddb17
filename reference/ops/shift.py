"""Shift operators: the matrices S with a graph's sparsity that move features along its edges."""

import torch
from torch import Tensor

from gnncheck.reference.errors import InputError
from gnncheck.reference.ops.aggregation import aggregate
from gnncheck.reference.ops.inputs import check_choice, check_shape, checked_edges

SHIFTS = ("adjacency", "laplacian", "normalized_adjacency", "normalized_laplacian")
#: A dense matrix of this size takes 3.2 GB in float64.
MAX_DENSE_NODES = 20_000


def shift_operator(
    edge_index: Tensor,
    num_nodes: int,
    kind: str = "adjacency",
    *,
    edge_weight: Tensor | None = None,
    dtype: torch.dtype | None = None,
    sparse: bool = False,
) -> Tensor:
    """The ``[n, n]`` matrix S, dense or in sparse COO layout.

    ========================  ==================
    ``adjacency``             A
    ``laplacian``             L = D - A
    ``normalized_adjacency``  Â = D^-½ A D^-½
    ``normalized_laplacian``  I - Â
    ========================  ==================

    ``A[i, j]`` is the weight of the edge j → i, so that ``S @ x`` gathers from in-neighbours, and D
    holds A's row sums. In Â a degree of 0 counts as 1. So an isolated node has 1 on the diagonal
    of I - Â, as in PyG; networkx has 0 there.
    """
    if num_nodes < 0:
        raise InputError(f"num_nodes must not be negative, got {num_nodes}")
    if num_nodes > MAX_DENSE_NODES and not sparse:
        raise InputError(
            f"a dense shift operator has at most {MAX_DENSE_NODES:,} nodes, not {num_nodes:,}: "
            "pass sparse=True"
        )
    source, target, values = shift_entries(edge_index, num_nodes, kind, edge_weight, dtype)
    shape = (num_nodes, num_nodes)
    if sparse:
        index = torch.stack([target, source])
        return torch.sparse_coo_tensor(index, values, shape, check_invariants=False).coalesce()
    return aggregate(values, target * num_nodes + source, num_nodes**2).view(shape)


def shift_entries(
    edge_index: Tensor,
    num_nodes: int,
    kind: str,
    edge_weight: Tensor | None,
    dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """S as weighted edges: sources, targets and values. Entries at one place add up."""
    check_choice("the shift operator", kind, SHIFTS)
    source, target = checked_edges(edge_index, num_nodes)
    if edge_weight is None:
        edge_weight = torch.ones(len(source), dtype=dtype, device=source.device)
    check_shape("edge_weight", edge_weight, len(source))
    values = edge_weight.to(dtype=dtype)
    diagonal = aggregate(values, target, num_nodes)
    if kind.startswith("normalized"):
        scale = diagonal.where(diagonal > 0, 1).rsqrt()
        values, diagonal = scale[target] * values * scale[source], torch.ones_like(diagonal)
    if kind.endswith("adjacency"):
        return source, target, values
    nodes = torch.arange(num_nodes, device=source.device)
    return torch.cat([source, nodes]), torch.cat([target, nodes]), torch.cat([-values, diagonal])
