"""What the networks share: their size arguments, activations and MLPs."""

from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor, nn

from gnncheck.reference.ops.inputs import check_choice, check_positive

#: A module class, or one of the names in ``ACTIVATIONS``, which a command line can give.
Activation: TypeAlias = str | Callable[[], nn.Module]


class Sine(nn.Module):
    """sin(x). It never saturates, so even random weights keep different inputs apart."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sin()


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sine": Sine,
}


def activation_class(activation: Activation) -> Callable[[], nn.Module]:
    if not isinstance(activation, str):
        return activation
    check_choice("activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation]


def mlp(
    inputs: int,
    hidden: int,
    outputs: int,
    activation: Activation,
    linear: Callable[[int, int], nn.Module] = nn.Linear,
) -> nn.Sequential:
    """Linear, the activation, Linear."""
    sigma = activation_class(activation)
    return nn.Sequential(linear(inputs, hidden), sigma(), linear(hidden, outputs))


class Network(nn.Module):
    """Checks and keeps the sizes, which come in the order of PyG's models."""

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int, out_channels: int | None
    ) -> None:
        super().__init__()
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.num_layers = num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels
        check_positive(
            in_channels=in_channels,
            hidden_channels=hidden_channels,
            num_layers=num_layers,
            out_channels=self.out_channels,
        )

    def input_widths(self, first: int) -> list[int]:
        """The width that enters each layer."""
        return [first] + [self.hidden_channels] * (self.num_layers - 1)
