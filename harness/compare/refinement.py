"""Finds which number in one model's weights stands for which number in another model's.

The numbers to be paired are called *unknowns*, and two that stand for each other are *partners*.
The method is colour refinement, as in the Weisfeiler-Leman test, but on weights and not on nodes.
A *colour* is a class of unknowns, from both models, that nothing has told apart yet. It has equally
many members from each model, and that number is its *size*. At first all unknowns have one colour.
Each *round* then does this:

1. It draws a value for each colour, and gives that value to all members of the colour. Partners
   share a colour, so equal models now compute the same function, however their weights are laid
   out.
2. It runs both models. If their outputs differ, the refinement stops.
3. It splits each colour by the gradients of its members, since partners have equal gradients.

Some colours never split. The hidden units of an MLP, for example, can be permuted without changing
its function. The members of such a colour are paired arbitrarily, which lets other colours split.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gnncheck.compare.colouring import Colouring
from gnncheck.compare.paired_call import PairedCall, outputs_differ
from gnncheck.compare.side import CannotRun, Run
from gnncheck.compare.unknowns import Unknowns
from gnncheck.reference.graphs.graph import Array

_MOST_ROUNDS = 1500
#: Once all unknowns are paired, the outputs must agree in this many further rounds.
_CONFIRMING_ROUNDS = 5
#: The refinement gives up after more than this many rounds in a row without comparable outputs.
_MOST_FAILED_ROUNDS = 20
#: After this many rounds in a row without a split, any colour may be paired arbitrarily.
_MOST_STALLED_ROUNDS = 20
#: Each colour's value has a random factor from this range, so that no two colours are equal.
_VALUE_FACTORS = (0.5, 1.5)


class _Draw(NamedTuple):
    """How one round draws its values.

    Attributes:
        gain: the size of the values, where 1 keeps a layer's outputs about as large as its inputs.
        share_negative: the chance that a value is negative.
        at_own_scales: scale by the size of the model's own weights, and not by the fan-in.
    """

    gain: float
    share_negative: float
    at_own_scales: bool = False


#: The rounds take these in turn. Small values come first, since large ones saturate activations.
_DRAWS = (
    _Draw(gain=1, share_negative=0),
    _Draw(gain=1.5, share_negative=0.4),
    _Draw(gain=1.5, share_negative=0.45, at_own_scales=True),
    _Draw(gain=2, share_negative=0.15),
    _Draw(gain=1.6, share_negative=0),
)


class ArbitraryPairing(Enum):
    """How to pair the members of a colour that does not split."""

    #: Pair all members at once, in order. This suits hidden units, and gives the plainest map.
    ALL_IN_ORDER = auto()
    #: Pair only the first two. That may split the rest, as it splits units into attention heads.
    ONE_IN_ORDER = auto()
    #: Pair the model's first member with a random member of the reference's.
    ONE_AT_RANDOM = auto()

    @property
    def rounds_to_wait(self) -> int:
        """For how many rounds a colour must fail to split before its members are paired."""
        return 2 if self is ArbitraryPairing.ALL_IN_ORDER else 4


class Refined(NamedTuple):
    """How a refinement ended.

    Attributes:
        partners: [unknowns], the reference's unknown for each of the model's. This is only a guess
            unless ``is_complete``.
        difference: the call on which the two models' outputs differed, if there was one.
        obstacle: why the refinement stopped, if it neither completed nor met a difference.
    """

    partners: Array
    is_complete: bool = False
    difference: PairedCall | None = None
    obstacle: str = ""


class _Remainder(NamedTuple):
    """A colour from which one pair was taken, and the size that the colour was left with."""

    colour: int
    size: int


class Refinement:
    """One attempt to pair the unknowns of two sides, which must have equally many."""

    def __init__(self, model: Unknowns, reference: Unknowns, pairing: ArbitraryPairing) -> None:
        self._model = model
        self._reference = reference
        self._pairing = pairing
        self._rng = np.random.default_rng(pairing.value)
        self._colouring = Colouring(len(model), max(model.side.epsilon, reference.side.epsilon))
        self._last_remainder: _Remainder | None = None
        # Like the colouring, these list the model's unknowns and then the reference's.
        self._fan_ins = np.concatenate([model.fan_ins, reference.fan_ins])
        self._scales = np.concatenate([model.scales, reference.scales])
        self._is_variance = np.concatenate([model.is_variance, reference.is_variance])

    def run(self) -> Refined:
        """Run rounds until every unknown has a partner, or until the outputs differ."""
        colouring = self._colouring
        failed_rounds = stalled_rounds = confirming_rounds = 0
        obstacle = "the outputs were not finite, or were lost in rounding"
        for round_number in range(_MOST_ROUNDS):
            is_all_paired = colouring.is_all_paired
            call = self._draw_call(round_number)
            try:
                mine, theirs = self._run_both(call, gradient=not is_all_paired)
                differ = outputs_differ(
                    self._model.side, call.model, round_number, mine.outputs, theirs.outputs
                )
            except CannotRun as error:
                differ, obstacle = None, str(error)
            if differ:
                return Refined(colouring.partners(), difference=call)
            if differ is None:  # The outputs could not be compared.
                failed_rounds += 1
                if failed_rounds > _MOST_FAILED_ROUNDS:
                    return Refined(colouring.partners(), obstacle=obstacle)
                continue
            failed_rounds = 0

            if is_all_paired:
                confirming_rounds += 1
                if confirming_rounds == _CONFIRMING_ROUNDS:
                    return Refined(colouring.partners(), is_complete=True)
            elif colouring.split(self._gradients(mine, theirs)):
                stalled_rounds = 0
            else:
                stalled_rounds += 1
                colour = self._colour_that_will_not_split(stalled_rounds)
                if colour is not None:
                    self._pair_arbitrarily(colour)
                    stalled_rounds = 0
        obstacle = f"{_MOST_ROUNDS} rounds did not pair them all"
        return Refined(colouring.partners(), obstacle=obstacle)

    def _draw_call(self, round_number: int) -> PairedCall:
        """Weights for both sides, in which all members of a colour have one value."""
        of_colours = self._draw_values(_DRAWS[round_number % len(_DRAWS)])
        mine, theirs = np.split(of_colours[self._colouring.colour_of], 2)
        return PairedCall(
            self._model.flat_weights(mine), self._reference.flat_weights(theirs), round_number
        )

    def _draw_values(self, draw: _Draw) -> Array:
        """[colours], a random value for each colour."""
        colour_of, sizes = self._colouring.colour_of, self._colouring.sizes
        num_colours = len(sizes)
        # A colour may span several layers. Take its largest fan-in, so that no layer blows up.
        fan_ins = np.ones(num_colours, dtype=np.float32)
        np.maximum.at(fan_ins, colour_of, self._fan_ins)
        if draw.at_own_scales:
            scales = np.full(num_colours, np.inf, dtype=np.float32)
            np.minimum.at(scales, colour_of, self._scales)
        else:
            scales = fan_ins**-0.5

        # Those scales suit random signs, under which a sum of n terms grows like sqrt(n). But terms
        # with one sign do not cancel. If they come in groups of k with one sign, the sum is sqrt(k)
        # times larger. A colour is such a group. In a draw with no negative values, all n are.
        sharing_a_sign = np.clip(sizes, 1, fan_ins) if draw.share_negative else fan_ins
        factors = self._rng.uniform(*_VALUE_FACTORS, num_colours)
        values = factors * draw.gain * scales / np.sqrt(sharing_a_sign)

        is_negative = self._rng.random(num_colours) < draw.share_negative
        is_negative[colour_of[self._is_variance]] = False  # A norm takes the root of a variance.
        return np.where(is_negative, -values, values)

    def _run_both(self, call: PairedCall, gradient: bool) -> tuple[Run, Run]:
        mine = self._model.side.run(call.model, call.call_number, gradient=gradient)
        theirs = self._reference.side.run(call.reference, call.call_number, gradient=gradient)
        return mine, theirs

    def _gradients(self, mine: Run, theirs: Run) -> Array:
        """The gradients of the model's unknowns, and then of the reference's."""
        assert mine.gradient is not None
        assert theirs.gradient is not None
        of_model = self._model.gradient_from(mine.gradient)
        of_reference = self._reference.gradient_from(theirs.gradient)
        return np.concatenate([of_model, of_reference])

    def _colour_that_will_not_split(self, stalled_rounds: int) -> int | None:
        """The smallest colour that has stayed intact for long enough, or None to keep waiting."""
        colouring, rounds_to_wait = self._colouring, self._pairing.rounds_to_wait
        if stalled_rounds < rounds_to_wait:
            return None
        is_ready = colouring.sizes > 1
        if stalled_rounds < _MOST_STALLED_ROUNDS:
            is_ready &= colouring.rounds_intact >= rounds_to_wait
        if not is_ready.any():
            return None
        ready = np.flatnonzero(is_ready)
        return int(ready[np.argmin(colouring.sizes[ready])])

    def _pair_arbitrarily(self, colour: int) -> None:
        """Make partners of some members of this colour.

        There is one exception. If the last call took one pair from a colour, and the rest of that
        colour has not split since, then that rest is paired now, and ``colour`` has to wait.
        """
        pairs_all = self._pairing is ArbitraryPairing.ALL_IN_ORDER
        remainder = self._last_remainder
        if remainder is not None and self._colouring.sizes[remainder.colour] == remainder.size:
            colour, pairs_all = remainder.colour, True

        mine, theirs = self._colouring.members(colour)
        if self._pairing is ArbitraryPairing.ONE_AT_RANDOM:
            theirs = self._rng.permutation(theirs)
        # The last pair needs no new colour, since it is left alone in the old colour.
        num_pairs = len(mine) - 1 if pairs_all else 1
        self._colouring.pair_off(mine[:num_pairs], theirs[:num_pairs])
        size_left = len(mine) - num_pairs
        self._last_remainder = _Remainder(colour, size_left) if size_left > 1 else None
