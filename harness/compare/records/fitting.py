"""Works out how a record's weights fit a model, whose own may have been renamed or rearranged.

A ``Slot`` is one array's name, shape and kind. A ``Recipe`` says how to make one of the model's
arrays from the record's, and ``whole(source)`` is the recipe that takes one array as it is.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gnncheck.compare.records.rearranging import (
    Rearrangement,
    Recipe,
    Slot,
    rearrangements,
    whole,
)
from gnncheck.compare.records.record import Case, Way
from gnncheck.compare.records.replaying import Replay
from gnncheck.compare.records.weights import Loading, Map, kinds_in, tensors_of
from gnncheck.compare.state import load_state
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.libraries import to_array

#: The most rearrangements to try for each layer. A large model gets fewer,
#: so that no more numbers than this are copied.
_MOST_TRIES, _MOST_COPIED = 200, 500_000_000
_CASES_LOOKED_AT = 24
#: The name of the group of arrays that belong to no other group.
_THE_REST = ""


class Fit(NamedTuple):
    """How the model gets the record's weights, and what a report should say of that."""

    weight_map: Map
    notes: Sequence[str] = ()
    not_tried: Sequence[str] = ()


class Fitting:
    """The arrays of a model, which are the *targets*, beside a record's, the *sources*."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        template = replay.binding.template
        self._own, kinds = tensors_of(template), kinds_in(template)
        mine = [Slot(name, tuple(each.shape), kinds[name]) for name, each in self._own.items()]
        theirs = [Slot(each.name, each.values.shape, each.kind) for each in replay.record.weights]
        self._targets = [each for each in mine if each.kind != "constant" and each.size]
        self._sources = [each for each in theirs if each.kind != "constant" and each.size]
        self._constants = _paired_constants(mine, theirs)
        self._test_cases = _cases_to_test_guesses(replay)

    @property
    def counts(self) -> tuple[int, int]:
        """How many weights the model has, and how many the record."""
        return sum(each.size for each in self._targets), sum(each.size for each in self._sources)

    def by_the_user(self, weight_map: Map) -> Fit:
        """Raises InputError if the user's own map does not give a state that the model loads."""
        state = Loading(self._replay.record, None).state(perturbed=False)
        try:
            mapped = weight_map(state)
            load_state(self._replay.binding.template.copy(), mapped)
        except Exception as error:
            given = f"It is given {listing(list(state), 12)}"
            raise InputError(f"weight_map does not fit: {error!r}. {given}") from error
        return Fit(weight_map, not_tried=self._unfilled([*mapped]))

    def automatically(self) -> Fit | None:
        """By name, or else by a rearrangement that gives the recorded outputs, if one is found."""
        recorded = {each.name: each for each in self._sources}
        by_name = {
            target.name: whole(recorded[target.name])
            for target in self._targets
            if target.name in recorded and recorded[target.name].shape == target.shape
        }
        gone = [name for name in recorded if name not in by_name]
        new = [each.name for each in self._targets if each.name not in by_name]
        if not (gone and new):  # At most, weights were only added or only removed.
            if not by_name and (gone or new):
                return None
            notes = [f"the model no longer has the recorded {listing(gone)}"] if gone else []
            return Fit(self._map(by_name), notes, self._unfilled([*by_name]))

        guesses = (self._map(recipes) for recipes in self._guesses())
        agreeing = (each for each in guesses if self._replay.agrees(self._test_cases, each))
        weight_map = next(agreeing, None) or self._by_values()
        if weight_map is None:
            return None
        note = f"the record's {listing(gone)} were found in the model's {listing(new)}"
        return Fit(weight_map, [note])

    def _by_values(self) -> Rearrangement | None:
        """If the model holds the record's very arrays, that pairs them even where it differs."""
        recorded = {each.name: each.values for each in self._replay.record.weights}
        left, recipes = list(self._sources), {}
        for target in self._targets:
            own = to_array(self._own[target.name])
            equal = [each for each in left if np.array_equal(recorded[each.name], own)]
            if not equal:
                return None
            source = target if target in equal else equal[0]
            left.remove(source)
            recipes[target.name] = whole(source)
        return None if left else self._map(recipes)

    def _map(self, recipes: dict[str, Recipe]) -> Rearrangement:
        return Rearrangement({**recipes, **self._constants})

    def _unfilled(self, filled: Sequence[str]) -> list[str]:
        """A line for "not tried" if some of the model's weights keep their own values."""
        left = [each.name for each in self._targets if each.name not in filled]
        return [f"other values of {listing(left)}, which the record does not fill"] if left else []

    def _guesses(self) -> Iterator[dict[str, Recipe]]:
        """Recipes for all the model's arrays, to be tried against the recorded outputs."""
        in_model, in_record = self.counts
        if in_model != in_record:
            return
        # First go by order alone: after a layer is put into a Sequential, names mislead. A space
        # in front keeps each name from being equal to a recorded one.
        unnamed = [each._replace(name=f" {each.name}") for each in self._targets]
        for recipes in islice(rearrangements(unnamed, self._sources), 1):
            yield {name[1:]: recipe for name, recipe in recipes.items()}
        yield from self._layer_by_layer()

    def _layer_by_layer(self) -> Iterator[dict[str, Recipe]]:
        """A layer that kept its name is fitted alone, by what it returns. The rest come last."""
        num_weights, _ = self.counts
        tries = min(_MOST_TRIES, max(_MOST_COPIED // num_weights, 4))
        groups = self._groups()
        # Start from each group's first guess, so that the whole model can run.
        recipes: dict[str, Recipe] = {}
        for targets, sources in groups.values():
            recipes |= next(rearrangements(targets, sources), {})
        if len(recipes) < len(self._targets):
            return

        case = self._test_cases[-1]
        for layer, (targets, sources) in groups.items():
            is_unchanged = set(targets) == set(sources)
            for guess in islice(rearrangements(targets, sources), 1 if is_unchanged else tries):
                if layer == _THE_REST:
                    yield recipes | guess
                    continue
                calls = self._replay.layer_calls(case, self._map(recipes | guess))
                if any(call.name == layer and call.output_agrees for call in calls):
                    recipes |= guess
                    break

    def _groups(self) -> dict[str, tuple[list[Slot], list[Slot]]]:
        """The arrays of each innermost layer that holds equally many numbers on both sides."""
        targets, sources = self._targets, self._sources
        groups = {}
        for layer in dict.fromkeys(self._test_cases[-1].layers):
            mine = [each for each in targets if each.name.startswith(f"{layer}.")]
            theirs = [each for each in sources if each.name.startswith(f"{layer}.")]
            if mine and sum(each.size for each in mine) == sum(each.size for each in theirs):
                groups[layer] = (mine, theirs)
                targets = [each for each in targets if each not in mine]
                sources = [each for each in sources if each not in theirs]
        return {**groups, _THE_REST: (targets, sources)}


def _cases_to_test_guesses(replay: Replay) -> Sequence[Case]:
    """Ordinary graphs of some size, on which a wrong guess does not pass by chance."""

    def edges_then_nodes(case: Case) -> tuple[int, int]:
        nodes, edges = replay.size_of(case)
        return edges, nodes

    perturbed = [case for case in replay.cases if case.way == Way(perturbed=True)]
    single = [case for case in perturbed if len(case.graphs) == 1] or replay.cases
    by_size = sorted(single[:_CASES_LOOKED_AT], key=edges_then_nodes)
    # The three next to the largest, which may be the record's graph of hundreds of nodes.
    return by_size[-4:-1] or single[:1]


def _paired_constants(mine: Sequence[Slot], theirs: Sequence[Slot]) -> dict[str, Recipe]:
    """By name, or else where the model has just one constant of that shape."""
    own = [each for each in mine if each.kind == "constant"]
    recipes = {}
    for source in (each for each in theirs if each.kind == "constant"):
        fitting = [source] if source in own else [e for e in own if e.shape == source.shape]
        if len(fitting) == 1 and fitting[0].name not in recipes:
            recipes[fitting[0].name] = whole(source)
    return recipes
