"""Works out which of a record's weights goes where in a model that may have been rewritten.

A *record* is a file of an earlier version's weights and outputs. The record's arrays are the
*sources*, and the model's are the *targets*. A *recipe* makes one target out of sources, as by
transposing one. The answer is a weight map: a function from the record's state dict to the model's.
Three ways to find the map are tried in turn:

1. By name, if the rewrite only added weights, or only removed weights.
2. By guessing at rearrangements, until a guess gives the recorded outputs.
3. By value, if the model holds the record's very arrays.

*Constants*, which are buffers such as a fixed adjacency, are paired separately from the weights.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.compare.records.guessing import Guessing
from gnncheck.compare.records.rearranging import Rearrangement, Recipes, Slot, total_size, whole
from gnncheck.compare.records.replaying import Replay
from gnncheck.compare.records.weights import Loading, Map, array_types, tensors_of
from gnncheck.compare.state import load_state
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.libraries import to_array


class Fit(NamedTuple):
    """How the model gets the record's weights, and what a report should say of that."""

    weight_map: Map
    notes: Sequence[str] = ()
    not_tried: Sequence[str] = ()


class Fitting:
    """Finds a weight map for the model and the record of a ``Replay``, which runs them."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._tensors = tensors_of(replay.binding.template)
        types = array_types(replay.binding.template)
        in_model = [
            Slot(name, tuple(tensor.shape), types[name]) for name, tensor in self._tensors.items()
        ]
        in_record = [
            Slot(weight.name, weight.values.shape, weight.kind) for weight in replay.record.weights
        ]
        self._targets = _weights(in_model)
        self._sources = _weights(in_record)
        self._constants = _paired_constants(in_model, in_record)

    @property
    def counts(self) -> tuple[int, int]:
        """How many weights the model has, and how many the record."""
        return total_size(self._targets), total_size(self._sources)

    def by_the_user(self, weight_map: Map) -> Fit:
        """Raises InputError if the user's own map does not give a state that the model loads."""
        state = Loading(self._replay.record, None).state(perturbed=False)
        try:
            mapped = weight_map(state)
            load_state(self._replay.binding.template.copy(), mapped)
        except Exception as error:
            given = f"It is given {listing(list(state), 12)}"
            raise InputError(f"weight_map does not fit: {error!r}. {given}") from error
        return Fit(weight_map, not_tried=self._unfilled(mapped))

    def automatically(self) -> Fit | None:
        """The first of the three ways that works, or None if none does."""
        by_name = self._by_name()
        removed = [source.name for source in self._sources if source.name not in by_name]
        added = [target.name for target in self._targets if target.name not in by_name]

        if removed and added:  # They may be the same weights, renamed or rearranged.
            guessing = Guessing(self._replay, self._targets, self._sources, self._constants)
            weight_map = guessing.first_that_agrees() or self._by_value()
            if weight_map is None:
                return None
            note = f"the record's {listing(removed)} were found in the model's {listing(added)}"
            return Fit(weight_map, [note])

        if (removed or added) and not by_name:  # Only one of the two has any weights.
            return None
        notes = []
        if removed:
            notes.append(f"the model no longer has the recorded {listing(removed)}")
        return Fit(Rearrangement(by_name | self._constants), notes, self._unfilled(by_name))

    def _by_name(self) -> Recipes:
        """A recipe for each target that has a source of the same name and shape."""
        sources = {source.name: source for source in self._sources}
        recipes = {}
        for target in self._targets:
            source = sources.get(target.name)
            if source is not None and source.shape == target.shape:
                recipes[target.name] = whole(source)
        return recipes

    def _by_value(self) -> Rearrangement | None:
        """Pairs equal arrays. Unlike guessing, that works even where the outputs now differ."""
        recorded = {weight.name: weight.values for weight in self._replay.record.weights}
        unused = list(self._sources)
        recipes = {}
        for target in self._targets:
            values = to_array(self._tensors[target.name])
            equal = [source for source in unused if np.array_equal(recorded[source.name], values)]
            if not equal:
                return None
            # Several may be equal, as biases at zero are. Then the one of the same name is best.
            source = target if target in equal else equal[0]
            unused.remove(source)
            recipes[target.name] = whole(source)
        if unused:
            return None
        return Rearrangement(recipes | self._constants)

    def _unfilled(self, filled: Collection[str]) -> list[str]:
        """A line for "not tried" if some of the model's weights keep their own values."""
        unfilled = [target.name for target in self._targets if target.name not in filled]
        if not unfilled:
            return []
        return [f"other values of {listing(unfilled)}, which the record does not fill"]


def _weights(slots: Sequence[Slot]) -> list[Slot]:
    return [slot for slot in slots if slot.type != "constant" and slot.size > 0]


def _paired_constants(in_model: Sequence[Slot], in_record: Sequence[Slot]) -> Recipes:
    """By name, or else where the model has just one constant of that shape."""
    targets = [slot for slot in in_model if slot.type == "constant"]
    sources = [slot for slot in in_record if slot.type == "constant"]
    recipes: Recipes = {}
    for source in sources:
        of_its_shape = [target for target in targets if target.shape == source.shape]
        if source in targets:
            recipes.setdefault(source.name, whole(source))
        elif len(of_its_shape) == 1:
            recipes.setdefault(of_its_shape[0].name, whole(source))
    return recipes
