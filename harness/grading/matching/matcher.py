"""Gives each variant of a student's layer the weights that it is marked with.

The *key* holds the solution's weights and answers, and the *work* is the student's code. A
*variant* is one set of constructor arguments. ``search.py`` matches one variant at a time. This
file decides what concerns them all: whether biases count, and what one variant shows of another.
A variant's *probe* is the one ordinary case on which its weights are first tried.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.guesses import Values
from gnncheck.grading.matching.search import Fit, Match, Search
from gnncheck.grading.matching.student import StudentLayer

__all__ = ["Fit", "Matcher"]


class Matcher:
    """Sets the parameters of work whose layers have been built.

    Attributes:
        key: the key to mark by. It has the biases at zero if the work has no place for them, or if
            the work adds a bias at a different point in the computation.
        fits: for each variant, what was found.
    """

    def __init__(self, key: Key, work: Work) -> None:
        self._key_with_biases = self.key = key
        self._work = work
        self._layers = [StudentLayer(work, variant) for variant in range(len(key.weights))]
        self.fits: list[Fit] = []

    def match(self, is_random: bool) -> None:
        """Give each layer the best weights. Random work gets a guess, since no answer can tell."""
        if self.key.has_biases and not self._layers[0].layouts(self.key).has_room_for_biases:
            self.key = self.key.without_biases()

        matches: list[Match] = []
        for layer in self._layers:
            matches.append(self._next_match(layer, matches, is_random))
        self.fits = [self._settled_fit(layer, matches) for layer in self._layers]

        # A misplaced bias would make every answer wrong, so the work is marked without biases.
        leaves_biases_out = Fit.BUT_FOR_A_BIAS in self.fits
        if leaves_biases_out:
            self.key = self.key.without_biases()
        for layer, match in zip(self._layers, matches, strict=True):
            values = _without_biases(match.values, layer) if leaves_biases_out else match.values
            self._work.assign(layer.variant, values)

    def rematch(self, wrong: TaskCase, right: Sequence[TaskCase]) -> bool:
        """Look for other weights that put a wrong case right, and say whether any were found.

        The first ones may have passed the probe by luck. The new ones must keep the ``right`` cases
        of that variant right. If none do, nothing changes.
        """
        layer = self._layers[wrong.variant]
        if self.fits[layer.variant] is not Fit.SOLUTION or not self.key.weights[layer.variant]:
            return False
        before = self._work.weights[layer.variant]
        better = self._search(layer).values_right_on([wrong, layer.probe, *right])
        self._work.assign(layer.variant, before if better is None else better)
        return better is not None

    def first_guess(self, variant: int) -> Values:
        """The variant's present weights, but paired by name, shape and order where those fit."""
        return {**self._work.weights[variant], **self._search(self._layers[variant]).guess}

    def without_biases(self, variant: int) -> Values:
        """The variant's present weights, with its biases at zero."""
        return _without_biases(self._work.weights[variant], self._layers[variant])

    def _search(self, layer: StudentLayer) -> Search:
        return Search(layer, self.key, self._key_with_biases)

    def _next_match(self, layer: StudentLayer, earlier: Sequence[Match], is_random: bool) -> Match:
        """Search for a layer's weights, given the matches of the variants before it."""
        search = self._search(layer)
        # If one variant has more heads than the solution, no weights will make the others right.
        has_several_heads = any(match.fit is Fit.SEVERAL_HEADS for match in earlier)
        if is_random or has_several_heads:
            return Match(Fit.NOT_NEEDED, search.guess)
        return search.run(likely_mistake=earlier[-1].mistake if earlier else None)

    def _settled_fit(self, layer: StudentLayer, matches: Sequence[Match]) -> Fit:
        """The layer's fit, with UNMATCHED made WRONG if a variant of the same shapes is right.

        That variant shows that the layout of the parameters is not the cause.
        """
        fit = matches[layer.variant].fit
        right = [each for each in self._layers if matches[each.variant].fit is Fit.SOLUTION]
        if fit is Fit.UNMATCHED and any(each.shapes == layer.shapes for each in right):
            return Fit.WRONG
        return fit


def _without_biases(values: Values, layer: StudentLayer) -> Values:
    return {
        name: np.zeros_like(array) if name in layer.biases else array
        for name, array in values.items()
    }
