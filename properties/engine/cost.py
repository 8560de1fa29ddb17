"""What a call costs, in counts that are the same on every machine."""

import math
from typing import NamedTuple

#: A step of Python takes about as long as writing this many numbers, and a product this share.
_STEP, _PRODUCT = 2000, 1 / 16


class Cost(NamedTuple):
    """The work that one call did, counted and not timed.

    Attributes:
        steps: tensor operations, and their equal in lines of Python.
        numbers: those written, which also bound the memory.
        products: multiplications inside matrix products and solvers.
        error: what the call raised, if it did not finish.
    """

    steps: float = 0.0
    numbers: float = 0.0
    products: float = 0.0
    error: str = ""

    @property
    def work(self) -> float:
        """All of it, as numbers written."""
        return _STEP * self.steps + self.numbers + _PRODUCT * self.products


def forecast(smaller: tuple[int, Cost], larger: tuple[int, Cost], size: int) -> Cost:
    """The cost at ``size``, if each count keeps growing as it did between two smaller sizes."""
    (few, before), (many, after) = smaller, larger

    def grown(old: float, new: float, least: float) -> float:
        power = least
        if old and new and many > few:
            power = min(max(math.log(new / old, many / few), least), 4)
        return float(new * (size / many) ** power)

    return Cost(
        grown(before.steps, after.steps, 0),
        grown(before.numbers, after.numbers, 1),
        grown(before.products, after.products, 1),
    )
