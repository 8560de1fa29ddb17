"""Finds out how a law computed a compared number from the outputs of its calls.

A script has to compute the number in the same way. With the number written out as a constant, the
script would go on failing after the model is repaired. Most laws just pick the number from an
output, which ``Addresses`` traces. Some mix a few numbers, as in rotating a vector, and
``linear_formula`` then measures the factors.

To trace a number, every returned entry gets an *address*, and the law is run again on outputs that
hold their addresses in place of their values. The compared number then names its own origin.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.properties.engine.tolerance import UNMOVED_ENTRY_GAP
from gnncheck.reference.graphs.graph import Array
from gnncheck.reproduction.errors import NoReproduction
from gnncheck.reproduction.recording import RecordedCheck

#: For each call, its arrays by their paths.
Outputs = Sequence[Mapping[str, Array]]

#: A formula with more terms than this is not written.
_MOST_TERMS = 32
#: The size of a nudge, relative to the largest output. It is small, so that the law takes the same
#: branches as it did on the real outputs.
_NUDGE = 2**-10


class ReturnedEntry(NamedTuple):
    """One number that a call returned."""

    call: int
    path: str
    position: tuple[int, ...]


class Formula(NamedTuple):
    """A constant, plus each of some entries times its factor."""

    factors: Mapping[ReturnedEntry, float]
    constant: float = 0.0


class Addresses:
    """Lays all the compared numbers of a recording end to end. A position there is an address."""

    def __init__(self, recording: RecordedCheck) -> None:
        self._outputs = [call.arrays for call in recording.calls]
        not_compared = recording.model.binding.unread
        #: For each array: its call, its path and its addresses.
        self._blocks: list[tuple[int, str, range]] = []
        parts = [np.zeros(1)]  # Address 0 is no entry's, since laws pad with zeros.
        start = 1
        for call, arrays in enumerate(self._outputs):
            for path, array in arrays.items():
                if path not in not_compared:
                    self._blocks.append((call, path, range(start, start + array.size)))
                    parts.append(array.ravel().astype(np.float64))
                    start += array.size
        self.values: Array = np.concatenate(parts)  # [addresses]

    def outputs_with(self, values: Array) -> Outputs:
        """The calls' outputs, if they held these values, one for each address."""
        outputs = [dict(arrays) for arrays in self._outputs]
        for call, path, block in self._blocks:
            shape = outputs[call][path].shape
            outputs[call][path] = values[block.start : block.stop].reshape(shape)
        return outputs

    def entry_at(self, address: float) -> ReturnedEntry | None:
        """The returned number at this address, or None if ``address`` is not that of any."""
        if not float(address).is_integer():
            return None
        for call, path, block in self._blocks:
            if int(address) in block:
                shape = self._outputs[call][path].shape
                index = np.unravel_index(int(address) - block.start, shape)
                return ReturnedEntry(call, path, tuple(map(int, index)))
        return None


def linear_formula(number: Callable[[Outputs], float], addresses: Addresses) -> Formula:
    """The formula by which ``number`` follows from the outputs. It must be linear in them."""
    rng = np.random.default_rng(0)
    values = np.nan_to_num(addresses.values, posinf=0, neginf=0)
    scale = np.abs(values).max() or 1.0

    def number_at(given: Array) -> float:
        return number(addresses.outputs_with(given))

    # The nudges all differ, so that two terms with opposite factors cannot cancel.
    nudges = _NUDGE * scale * rng.uniform(1, 2, len(values))
    unnudged = number_at(values)
    negligible = UNMOVED_ENTRY_GAP * _NUDGE * scale
    factors = _slopes(lambda nudged: number_at(nudged) - unnudged, values, nudges, negligible)

    def mixed(given: Array) -> float:
        return float(sum(factor * given[address] for address, factor in factors.items()))

    constant = unnudged - mixed(values)
    # Any smooth function looks linear under a small nudge, so test the formula on distant values.
    far = scale * rng.uniform(2, 4, len(values))
    for other_values in (far, -far):
        error = number_at(other_values) - (constant + mixed(other_values))
        if not abs(error) <= _MOST_TERMS * UNMOVED_ENTRY_GAP * (scale + abs(constant)):
            raise NoReproduction("what the law compares is no weighted sum of a few outputs")

    if abs(constant) <= UNMOVED_ENTRY_GAP * scale:
        constant = 0.0
    entries = {addresses.entry_at(address): factor for address, factor in factors.items()}
    return Formula({entry: f for entry, f in entries.items() if entry is not None}, constant)


def _slopes(
    change_at: Callable[[Array], float], values: Array, nudges: Array, negligible: float
) -> dict[int, float]:
    """The slope of ``change_at`` for each address that matters, until there are too many.

    They are found by bisection: nudge a span of addresses, and halve it if that makes a change.
    """
    slopes: dict[int, float] = {}
    spans = [(1, len(values))]  # Address 0 is no entry's.
    while spans and len(slopes) <= _MOST_TERMS:
        start, stop = spans.pop()
        nudged = values.copy()
        nudged[start:stop] += nudges[start:stop]
        change = change_at(nudged)
        if abs(change) <= negligible:
            continue
        if stop - start == 1:
            slopes[start] = change / nudges[start]
        else:
            middle = (start + stop) // 2
            spans += [(middle, stop), (start, middle)]
    return slopes
