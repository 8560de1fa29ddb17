"""Finds which of the solution's numbers each number in a student's layer stands for, by gradients.

A ``Transcript`` lists some calls of the solution, or of a known mistake: the values in its weights,
and the outputs and gradients that they gave. The student's layer repeats those calls. If it gives
the same outputs, then numbers with equal gradients are paired. The result is a *weight map*: a
function from the solution's weights to values for the student's parameters.

The numbers that get paired are the *unknowns*, and both layers need equally many. Biases are
usually no unknowns: they stay at zero during the calls, and are paired afterwards. A right layer
may have other parameters than the solution, so ``Parametrisations`` lists ways to choose the
unknowns:

- ``every_entry``: every number in the parameters is an unknown.
- ``entries_in_use``: the numbers that have no effect are left out.
- ``with_factored_attention``: the student scores attention as ``x · u``, and the solution as
  ``(x W) · a``. The unknowns are then ``W`` and ``a``, from which ``u`` is computed.

The calls run on one of a few numbered *case sets*. The usual set, ``PROBE_SET``, has just one
ordinary case. The others have varied graphs, or other arguments of the call, as in
``layer(x, edge_index, aggr="max")``.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from math import prod

import numpy as np

from gnncheck.compare.rescaling import with_signs_reversed
from gnncheck.compare.side import CannotRun, Side, by_name, flattened
from gnncheck.compare.transcript import Transcript
from gnncheck.compare.unknowns import Unknowns
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.case_sets import PROBE_SET, case_sets
from gnncheck.grading.matching.guesses import Values
from gnncheck.grading.matching.parametrisations import Parametrisations
from gnncheck.grading.matching.reparametrising import parameters_of
from gnncheck.grading.matching.sides import (
    MOST_ENTRIES,
    MOST_ENTRIES_FOR_DIFFERENCES,
    FiniteDifferenceSide,
    LayerSide,
    build_spare_layer,
    has_true_gradients,
)
from gnncheck.grading.running.answers import Shape
from gnncheck.reference.graphs.graph import Array

#: Takes the solution's weights, and returns values for the student's parameters.
WeightMap = Callable[[Values], Values]

#: At most this many ways to negate some of the weights are tried.
_MOST_SIGN_CHANGES = 24


class GradientPairing:
    """Pairs the weights of the layer that ``work`` builds from one set of constructor arguments.

    Each ``maps...`` method yields the weight maps under which the layer gave a transcript's
    outputs. Try ``maps`` first. The other three are for rare layers, and take many more calls.

    Args:
        variant: the index of the constructor arguments.
        shapes: the shapes of the layer's parameters.
        biases: the names of the parameters that are biases.
    """

    def __init__(
        self, work: Work, variant: int, shapes: Mapping[str, Shape], biases: Collection[str]
    ) -> None:
        self._work = work
        self._variant = variant
        self._shapes = shapes
        self._biases = biases
        self._parametrisations = cache(self._new_parametrisations)

    @property
    def _usual_parametrisations(self) -> list[Parametrisations]:
        """The ways to choose the unknowns, on the usual cases. Empty if the layer is too large.

        A parameter of a single number may be a setting, such as a slope, which must keep its value.
        So the first item leaves such parameters out. If there are any, a second item has them too.
        """
        return self._parametrisations(PROBE_SET, by_differences=False)

    @property
    def _with_every_parameter(self) -> Parametrisations:
        return self._usual_parametrisations[-1]

    def maps(self, transcript: Transcript, case_set: int = PROBE_SET) -> Iterator[WeightMap]:
        """Maps that only rearrange the weights. The transcript must be of the same ``case_set``."""
        return self._maps_of_any(transcript, self._parametrisations(case_set, by_differences=False))

    def maps_with_biases(self, transcript: Transcript) -> Iterator[WeightMap]:
        """Maps for a transcript in which the biases are unknowns like any other weight."""
        # Naming no parameter as a bias makes the layer's biases unknowns too.
        treating_all_alike = [
            Parametrisations(each.side, biases=()) for each in self._usual_parametrisations
        ]
        return self._maps_of_any(transcript, treating_all_alike)

    def maps_with_other_signs(self, transcript: Transcript) -> Iterator[WeightMap]:
        """Maps that negate some weights, as for a gate ``z`` in place of ``1 - z``."""
        for unknowns in self._in_use_and_as_many_as(transcript):
            negated = islice(with_signs_reversed(unknowns), _MOST_SIGN_CHANGES)
            yield from self._maps(transcript, negated)

    def maps_by_finite_differences(self, transcript: Transcript) -> Iterator[WeightMap]:
        """Maps from measured gradients, for a layer whose autograd is cut or wrong."""
        if self._has_wrong_gradients:
            measured = self._parametrisations(PROBE_SET, by_differences=True)
            yield from self._maps_of_any(transcript, measured)

    def differs_at_equal_weights(self, transcript: Transcript) -> bool:
        """Whether the layer has as many unknowns as the transcript, and yet no order of them fits.

        The test gives all unknowns one value, so that their order cannot matter.
        """
        candidates = self._in_use_and_as_many_as(transcript)
        try:
            return bool(candidates) and all(map(transcript.differs_at_equal_weights, candidates))
        except CannotRun:
            return False

    def parameters_filled_with(self, value: float) -> Iterator[Values]:
        """The layer's parameters when all unknowns have this value, and the biases are zero.

        There are several results if the unknowns can be chosen in several ways.
        """
        for choices in self._usual_parametrisations:
            for unknowns in (choices.every_entry, *choices.with_factored_attention):
                flat_weights = unknowns.flat_weights(np.full(len(unknowns), value))
                yield parameters_of(unknowns.side, flat_weights)

    @property
    def count_in_use(self) -> int:
        """How many of the layer's numbers have an effect, biases aside.

        A parameter of a single number may be a setting, such as a slope, and no weight. So this is
        the smaller count, which leaves such parameters out.
        """
        return min(
            (len(choices.entries_in_use) for choices in self._usual_parametrisations), default=0
        )

    @property
    def shapes_in_use(self) -> Mapping[str, Shape]:
        """The shapes of the parameters, without those that are known to have no effect."""
        if not self._usual_parametrisations or self._has_wrong_gradients:
            return self._shapes
        unknowns = self._with_every_parameter.entries_in_use
        had_gradient = by_name(unknowns.side.weights, unknowns.had_gradient)
        return {name: self._shapes[name] for name, mask in had_gradient.items() if mask.any()}

    # Repeating a transcript's calls.

    def _maps_of_any(
        self, transcript: Transcript, all_choices: Iterable[Parametrisations]
    ) -> Iterator[WeightMap]:
        for choices in all_choices:
            yield from self._maps(transcript, choices.of_size(len(transcript.unknowns)))

    def _maps(self, transcript: Transcript, candidates: Iterable[Unknowns]) -> Iterator[WeightMap]:
        """A map for each choice of unknowns that gives the transcript's outputs."""
        for unknowns in candidates:
            with suppress(CannotRun):
                partners = transcript.find_partners(unknowns)
                if partners is not None:
                    yield self._weight_map(transcript, unknowns, partners)

    def _weight_map(self, transcript: Transcript, unknowns: Unknowns, partners: Array) -> WeightMap:
        """``partners`` has the transcript's unknown for each of the student's ``unknowns``."""
        entry_map = transcript.entry_map(unknowns, partners, self._biases)

        def weight_map(weights: Values) -> Values:
            flat_weights = entry_map(flattened(entry_map.reference, weights))
            return parameters_of(unknowns.side, flat_weights.astype(np.float32))

        return weight_map

    # Choosing the unknowns.

    def _in_use_and_as_many_as(self, transcript: Transcript) -> list[Unknowns]:
        """The layer's numbers that have an effect, if there are as many as the transcript has."""
        in_use = [choices.entries_in_use for choices in self._usual_parametrisations]
        return [unknowns for unknowns in in_use if len(unknowns) == len(transcript.unknowns)]

    def _new_parametrisations(self, case_set: int, by_differences: bool) -> list[Parametrisations]:
        """The choices of unknowns: first without the parameters of a single number, then with them.

        With ``by_differences``, gradients are measured by finite differences, and not by autograd.
        """
        sizes = {name: prod(shape) for name, shape in self._shapes.items()}
        if sum(sizes.values()) > MOST_ENTRIES:
            return []
        all_names = [name for name, size in sizes.items() if size]
        without_settings = [name for name in all_names if sizes[name] > 1 or name in self._biases]
        selections = [without_settings]
        if all_names != without_settings:
            selections.append(all_names)

        all_choices = []
        for names in filter(None, selections):
            side = self._side(names, case_set)
            if by_differences:
                side = FiniteDifferenceSide(side)
            all_choices.append(Parametrisations(side, self._biases))
        return all_choices

    # Running the layer.

    @cached_property
    def _has_wrong_gradients(self) -> bool:
        """Whether autograd is wrong, as after ``detach()``. False if it is too costly to tell."""
        size = sum(map(prod, self._shapes.values()))
        if not 0 < size <= MOST_ENTRIES_FOR_DIFFERENCES:
            return False
        return not has_true_gradients(self._side(self._shapes.keys(), PROBE_SET))

    def _side(self, names: Collection[str], case_set: int) -> Side:
        """Runs the layer on these cases, with any values in the named parameters."""
        work = self._work
        shapes = {name: self._shapes[name] for name in names}
        inputs = case_sets(work.cases, self._variant)[case_set]
        return LayerSide(work.executor, self._layer, shapes, work.cases, inputs, work.eval_mode)

    @cached_property
    def _layer(self) -> int:
        """The id of a second instance of the layer. These calls overwrite that one's weights."""
        return build_spare_layer(self._work.executor, self._work.cases, self._variant)
