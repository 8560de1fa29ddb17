"""Laplacian positional encodings (Dwivedi et al. 2020), their signs, and eigenspace projectors.

All come from eigenvectors 2 to k + 1 of I - Â, by rising eigenvalue, and are zero where a graph
has too few nodes. They are worked out in float64. A directed graph's matrix is made symmetric.
"""

import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.encoded_gin import EncodedGIN
from gnncheck.reference.errors import InputError
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.inputs import check_features, check_positive, check_shape, checked_batch
from gnncheck.reference.ops.network import Activation
from gnncheck.reference.ops.shift import shift_entries
from gnncheck.reference.ops.stacks import Stack, by_node, count_pairs, require_room, split_by_size

#: Eigenvalues lie in [0, 2]. Those closer than this share a projector, or it would be mostly noise.
SAME_EIGENVALUE = 1e-6
#: Eigenvectors are mixed only within rounding: a long path has true gaps below the other limit.
_ROUNDING = 1e-11
#: About how many n × n matrices the eigensolver takes, as measured.
_SOLVER_MATRICES = 8


def laplacian_encoding(
    edge_index: Tensor,
    num_nodes: int,
    k: int,
    batch: Tensor | None = None,
    *,
    invariant: bool = False,
    dtype: torch.dtype | None = None,
    max_memory: float = MAX_MEMORY,
) -> Tensor:
    """``[n, k]``: each graph's eigenvectors. Their signs and bases depend on the numbering.

    With ``invariant``, column j is instead the diagonal of the projector on eigenvector j's whole
    eigenspace, scaled to a mean of 1. That depends on no choice.
    """
    stacks, _ = _stacks(edge_index, num_nodes, k, batch)
    needed = 8 * _SOLVER_MATRICES * count_pairs(stacks)
    require_room("Laplacian eigenvectors", stacks, needed, max_memory)
    parts = []
    for stack in stacks:
        vectors, spaces = _eigenspaces(stack, k, SAME_EIGENVALUE if invariant else _ROUNDING)
        if invariant:
            shares = spaces / spaces.sum(1, keepdim=True)
            columns = vectors.square() @ shares * stack.nodes.shape[1]
        else:
            columns = _in_fixed_basis(vectors, spaces)
        parts.append(nn.functional.pad(columns, (0, k - columns.shape[-1])))
    return by_node(stacks, parts, torch.zeros(num_nodes, k, dtype=dtype, device=edge_index.device))


def eigenspace_projectors(
    edge_index: Tensor,
    num_nodes: int,
    k: int,
    batch: Tensor | None = None,
    *,
    dtype: torch.dtype | None = None,
    max_memory: float = MAX_MEMORY,
) -> Tensor:
    """``[k, n, n]``: the projector on the whole eigenspace of each eigenvector.

    With ``batch`` it is ``[graphs, k, n, n]``, padded with zeros to the largest graph's n.
    """
    stacks, count = _stacks(edge_index, num_nodes, k, batch)
    most = max((stack.nodes.shape[1] for stack in stacks), default=0)
    floats = (_SOLVER_MATRICES + 3 * k) * count_pairs(stacks) + count * k * most**2
    require_room("eigenspace projectors", stacks, 8 * floats, max_memory)
    result = torch.zeros(count, k, most, most, dtype=dtype, device=edge_index.device)
    for stack in stacks:
        vectors, spaces = _eigenspaces(stack, k, SAME_EIGENVALUE)
        _, n, found = spaces.shape
        # For each wanted eigenvector, the columns that span its space, and zeros for the others.
        spanning = vectors.unsqueeze(1) * spaces.mT.unsqueeze(2)  # [B, found, n, n]
        projectors = spanning @ vectors.mT.unsqueeze(1)
        result[stack.graphs, :found, :n, :n] = projectors.to(result.dtype)
    return result[0] if batch is None else result


def flip_signs(encoding: Tensor, batch: Tensor | None = None) -> Tensor:
    """Give each column of each graph a random sign, so that training learns to ignore it."""
    check_features(encoding)
    owner, count = checked_batch(batch, encoding, None)
    signs = 2 * torch.randint(2, (count, encoding.shape[1]), device=encoding.device) - 1
    return encoding * signs[owner]


def _stacks(edge_index: Tensor, n: int, k: int, batch: Tensor | None) -> tuple[list[Stack], int]:
    check_positive(k=k)
    check_shape("edge_index", edge_index, 2, "edges")
    if n < 0:
        raise InputError(f"num_nodes must not be negative, got {n}")
    return split_by_size(edge_index.new_empty(n, 0), edge_index, batch)


def _eigenspaces(stack: Stack, k: int, least_gap: float) -> tuple[Tensor, Tensor]:
    """All eigenvectors as columns, and at ``[b, i, j]`` whether i shares the space of j + 1."""
    entries = shift_entries(
        stack.edge_index, stack.nodes.numel(), "normalized_laplacian", None, torch.float64
    )
    laplacian = stack.matrices(*entries)
    values, vectors = torch.linalg.eigh((laplacian + laplacian.mT) / 2)
    starts_new_space = values.diff(prepend=values[:, :1]) > least_gap  # [B, n]
    space = starts_new_space.cumsum(1)  # The number of each eigenvector's eigenspace.
    wanted = space[:, 1 : k + 1]  # The first eigenvector is left out.
    return vectors, (space[:, :, None] == wanted[:, None, :]).double()


def _in_fixed_basis(vectors: Tensor, spaces: Tensor) -> Tensor:
    """The wanted eigenvectors, with signs and bases that depend on the numbering and nothing else.

    The solver's own choice changes with rounding, and so with a graph's place in its batch. These
    are fixed directions, projected on each eigenspace and made orthonormal.
    """
    _, n, wanted = spaces.shape
    drawn = np.random.default_rng(0).standard_normal((wanted, n))
    directions = vectors.new_tensor(drawn.T)  # [n, wanted]
    # Each direction in the basis of eigenvectors, cut down to its own eigenspace.
    projected = (vectors.mT @ directions) * spaces  # [B, n, wanted]
    q, r = torch.linalg.qr(projected)
    # QR leaves the sign of each column open. A positive diagonal of R decides it.
    signs = r.diagonal(dim1=1, dim2=2).sign().unsqueeze(1)  # [B, 1, wanted]
    basis: Tensor = (vectors @ q) * signs
    return basis


class LaplacianGNN(EncodedGIN):
    """GIN, with :func:`laplacian_encoding` appended to the features.

    Raw eigenvectors get random signs in training mode, and make the output depend on the
    numbering. With ``invariant`` it does not.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        k: int = 4,
        invariant: bool = False,
        activation: Activation = "silu",
        max_memory: float = MAX_MEMORY,
    ) -> None:
        check_positive(k=k)
        super().__init__(in_channels, hidden_channels, num_layers, out_channels, k, activation)
        self.k, self.invariant, self.max_memory = k, invariant, max_memory

    def encode(self, x: Tensor, edge_index: Tensor, batch: Tensor | None) -> Tensor:
        encoding = laplacian_encoding(
            edge_index,
            len(x),
            self.k,
            batch,
            invariant=self.invariant,
            dtype=x.dtype,
            max_memory=self.max_memory,
        )
        return flip_signs(encoding, batch) if self.training and not self.invariant else encoding
