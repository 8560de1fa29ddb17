"""Deep Sets (Zaheer et al. 2017): networks on rows that have no order and no edges."""

from torch import Tensor, nn

from gnncheck.reference.lectures.aggregation_readout import readout
from gnncheck.reference.ops.aggregation import aggregate
from gnncheck.reference.ops.inputs import check_features, check_positive, checked_batch
from gnncheck.reference.ops.network import Activation, Network, activation_class, mlp


class EquivariantSetLayer(nn.Module):
    """X' = XA + 11ᵀXB within each set. With one channel that is aX + b11ᵀX.

    Shapes: ``x`` is ``[n, in_channels]`` and ``batch`` is ``[n]``. The result is
    ``[n, out_channels]``.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.own = nn.Linear(in_channels, out_channels, bias=False)
        self.total = nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor, batch: Tensor | None = None) -> Tensor:
        check_features(x, self.in_channels)
        owner, count = checked_batch(batch, x, None)
        y: Tensor = self.own(x) + self.total(aggregate(x, owner, count)).index_select(0, owner)
        return y


class DeepSets(Network):
    """y = ρ(Σ_i φ(x_i)), where φ has ``num_layers`` of Linear and the activation, and ρ is an MLP.

    Shapes: ``x`` is ``[n, in_channels]`` and ``batch`` is ``[n]``. The result is
    ``[sets, out_channels]``, which defaults to ``hidden_channels``.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        activation: Activation = "silu",
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        self.phi = nn.Sequential()
        for width in self.input_widths(in_channels):
            self.phi.extend([nn.Linear(width, hidden_channels), activation_class(activation)()])
        self.rho = mlp(hidden_channels, hidden_channels, self.out_channels, activation)

    def forward(
        self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None
    ) -> Tensor:
        check_features(x, self.in_channels)
        y: Tensor = self.rho(readout(self.phi(x), batch, "sum", batch_size))
        return y
