"""What a backend can measure about a model, beyond its outputs."""

from typing import NamedTuple

from gnncheck.properties.engine.tolerance import APPROXIMATE_GRADIENT_GAP


class Slope(NamedTuple):
    """How a random sum of some outputs changes along one direction.

    Attributes:
        measured: by finite differences.
        size: the length of the outputs' change, which is what the slope could have been.
        error: how far kinks, jumps and rounding could have put ``measured`` off.
    """

    measured: float
    autograd: float
    size: float
    error: float

    @property
    def moves(self) -> bool:
        """Whether the outputs follow smoothly. Steps, as of a threshold, have no gradient."""
        return self.size > 2 * self.error

    @property
    def disagrees(self) -> bool:
        """By more than an approximate gradient, as of an iterative solver, would."""
        allowed = 2 * self.error + APPROXIMATE_GRADIENT_GAP * self.size
        return abs(self.measured - self.autograd) > allowed


class CustomBackward(NamedTuple):
    """One call of an autograd function whose backward pass is written by hand.

    Attributes:
        source: the last line of that pass, as ``file:line``.
        slopes: along each input that it gives a gradient.
        keeps_values: the forward pass returns an input as it is, as for a reversed gradient.
        passes_through: the backward pass hands each entry's gradient on as it is, or drops it.
    """

    name: str
    source: str | None
    slopes: list[Slope]
    keeps_values: bool
    passes_through: bool


class EdgeUse(NamedTuple):
    """What the operations of one call did with the edges, whether or not that reached an output.

    Attributes:
        meets_features: one of them took both the edges and the node features, or what came of them.
        gathers_sources, gathers_targets: one picked node features by that end of each edge.
        is_switched_off: what came of both was scaled by zero, as a setting of the model may do.
        first_line, last_line: of the user's code that worked on both.
    """

    meets_features: bool = False
    gathers_sources: bool = False
    gathers_targets: bool = False
    is_switched_off: bool = False
    first_line: str | None = None
    last_line: str | None = None
