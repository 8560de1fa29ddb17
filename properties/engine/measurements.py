"""What a backend can measure about a model, beyond its outputs."""

from typing import NamedTuple

from gnncheck.properties.engine.tolerance import APPROXIMATE_GRADIENT_GAP

#: One unit of work is one number written. A step of Python takes about as long as this many units.
_WORK_PER_STEP = 2000
#: A multiplication inside a matrix product takes about this share of a unit.
_WORK_PER_PRODUCT = 1 / 16


class Cost(NamedTuple):
    """The work that one call did. It is counted and not timed, so every machine gets the same.

    Attributes:
        steps: how many tensor operations ran, plus a fraction of a step for each line of Python.
        numbers: how many numbers the operations wrote, which also bounds the memory.
        products: how many multiplications ran inside matrix products and solvers.
        error: what the call raised, if it did not finish.
    """

    steps: float = 0.0
    numbers: float = 0.0
    products: float = 0.0
    error: str = ""

    @property
    def work(self) -> float:
        """The three counts as one figure, in units of one number written."""
        return _WORK_PER_STEP * self.steps + self.numbers + _WORK_PER_PRODUCT * self.products


class Slope(NamedTuple):
    """How a random sum of some outputs changes along one direction.

    Attributes:
        measured: the slope by finite differences.
        autograd: the slope by autograd.
        size: the norm of the change in the outputs, which is the scale for both slopes.
        error: how far kinks, jumps and rounding could have put ``measured`` off.
    """

    measured: float
    autograd: float
    size: float
    error: float

    @property
    def moves(self) -> bool:
        """Whether the outputs change smoothly. A jump, as at a threshold, does not count."""
        return self.size > 2 * self.error

    @property
    def disagrees(self) -> bool:
        """Whether the two slopes differ by more than an approximate gradient could explain."""
        allowed = 2 * self.error + APPROXIMATE_GRADIENT_GAP * self.size
        return abs(self.measured - self.autograd) > allowed


class CustomBackward(NamedTuple):
    """One call of an autograd function whose backward pass is written by hand.

    Attributes:
        source: the last line of the backward pass, as ``file:line``.
        slopes: one for each input to which the backward pass gives a gradient.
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
        meets_features: some operation combined the edges with the node features, directly or
            through tensors computed from them.
        gathers_sources, gathers_targets: some operation indexed node features by that end of
            each edge.
        is_switched_off: the combination of edges and features was multiplied by zero, as a
            setting of the model may do.
        first_line, last_line: the first and last line of the user's code that worked on both.
    """

    meets_features: bool = False
    gathers_sources: bool = False
    gathers_targets: bool = False
    is_switched_off: bool = False
    first_line: str | None = None
    last_line: str | None = None
