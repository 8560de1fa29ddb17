"""The equivariant GNN of order two, 2-IGN (Maron et al. 2019)."""

from math import sqrt

import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.pair_network import PairNetwork, pair_channels
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.inputs import check_positive, check_shape
from gnncheck.reference.ops.network import Activation, activation_class
from gnncheck.reference.ops.stacks import Stack


class IGNLayer(nn.Module):
    """A mix of the 15 equivariant linear maps on n × n tensors, and the 2 equivariant biases.

    ``weight[k]``, of shape ``[out_channels, in_channels]``, goes with map k:

    ======  ==========================================================  ==================
    0, 1    X and Xᵀ
    2-4     the diagonal, the row means and the column means of X       along each row
    5-7     the same                                                    along each column
    8-10    the same                                                    on the diagonal
    11, 12  the mean of the diagonal, and the mean of all entries       everywhere
    13, 14  the same                                                    on the diagonal
    ======  ==========================================================  ==================

    ``bias[0]`` is added everywhere and ``bias[1]`` on the diagonal.

    Shapes: ``[B, in_channels, n, n]`` to ``[B, out_channels, n, n]``.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.weight = nn.Parameter(torch.empty(15, out_channels, in_channels))
        self.bias = nn.Parameter(torch.empty(2, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # An entry off the diagonal sums ten of the maps.
        nn.init.normal_(self.weight, std=1 / sqrt(10 * self.in_channels))
        nn.init.normal_(self.bias, std=0.1)

    def forward(self, state: Tensor) -> Tensor:
        check_shape("state", state, "graphs", self.in_channels, "n", "n")
        count, _, n, _ = state.shape
        diagonal, row_means = state.diagonal(dim1=-2, dim2=-1), state.mean(-1)
        vectors = torch.stack([diagonal, row_means, state.mean(-2)], dim=1)
        scalars = torch.stack([diagonal.mean(-1), row_means.mean(-1)], dim=1)
        rows, columns, on_diagonal = torch.einsum(
            "pkoc,bkcn->pbon", self.weight[2:11].unflatten(0, (3, 3)), vectors
        )
        everywhere, diagonal_shift = (
            torch.einsum("pkoc,bkc->pbo", self.weight[11:].unflatten(0, (2, 2)), scalars)
            + self.bias.unsqueeze(1)
        ).unsqueeze(-1)
        straight, mirrored = (
            (weight @ state.flatten(2)).view(count, self.out_channels, n, n)
            for weight in self.weight[:2]
        )
        rows, columns = (rows + everywhere).unsqueeze(-1), columns.unsqueeze(-2)
        result: Tensor = straight + mirrored.mT + rows + columns
        result.diagonal(dim1=-2, dim2=-1).add_(on_diagonal + diagonal_shift)
        return result

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class IGN(PairNetwork):
    """``num_layers`` of X' = σ(L(X)), with L an :class:`IGNLayer`. See :class:`PairNetwork`."""

    states_a_layer = 6

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        activation: Activation = "tanh",
        max_memory: float = MAX_MEMORY,
    ) -> None:
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, activation, max_memory
        )
        self.layers = nn.Sequential()
        for width in self.input_widths(in_channels + 2):
            self.layers.extend([IGNLayer(width, hidden_channels), activation_class(activation)()])

    def embed_pairs(self, x: Tensor, stack: Stack) -> Tensor:
        state: Tensor = self.layers(pair_channels(x, stack))
        return state
