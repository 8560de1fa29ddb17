"""Guesses how a record's weights were rearranged, and tests each guess on the recorded outputs.

A *record* is a model's saved weights and outputs. The record's arrays are the *sources*, and those
of the present model are the *targets*. A ``Slot`` is the name and shape of either. A guess has a
*recipe* for each target, such as "the transpose of this source".

A deep model has too many rearrangements to try them all. But a record also holds what each layer
returned, so the weights of a layer that kept its name can be found without those of later layers.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from gnncheck.compare.records.rearranging import (
    Rearrangement,
    Recipes,
    Slot,
    rearrangements,
    total_size,
)
from gnncheck.compare.records.record import Case, Way
from gnncheck.compare.records.replaying import Replay

#: The most guesses to try for each layer.
_MOST_TRIES = 200
#: A large model gets fewer tries, so that no more numbers than this are copied.
_MOST_COPIED = 500_000_000
#: Even the largest model gets this many tries.
_FEWEST_TRIES = 4
#: Each guess is tested on this many cases.
_CASES_TESTED = 3
#: Those cases are chosen from this many at the start of the record.
_CASES_LOOKED_AT = 24


class _Group(NamedTuple):
    """Some targets, and the sources that they must be made from."""

    targets: Sequence[Slot]
    sources: Sequence[Slot]


class Guessing:
    """The search for one model. ``constants`` has the recipes that need no guessing."""

    def __init__(
        self, replay: Replay, targets: Sequence[Slot], sources: Sequence[Slot], constants: Recipes
    ) -> None:
        self._replay = replay
        self._everything = _Group(targets, sources)
        self._constants = constants
        self._cases = _cases_to_test_guesses(replay)

    @property
    def _largest_case(self) -> Case:
        return self._cases[-1]

    def first_that_agrees(self) -> Rearrangement | None:
        """A weight map under which the model gives the recorded outputs, if one is found."""
        if total_size(self._everything.targets) != total_size(self._everything.sources):
            return None
        for guess in self._guesses():
            weight_map = Rearrangement(guess | self._constants)
            if self._replay.agrees(self._cases, weight_map):
                return weight_map
        return None

    def _guesses(self) -> Iterator[Recipes]:
        """Recipes for all the targets, the likeliest first."""
        if by_order := _by_order_alone(self._everything):
            yield by_order

        layers, the_rest = _split_by_layer(self._everything, self._largest_case.layers)
        # Start from the first guess for every group, so that the whole model can run.
        recipes: Recipes = {}
        for group in (*layers.values(), the_rest):
            recipes |= next(self._guesses_for(group), {})
        some_group_has_no_guess = len(recipes) < len(self._everything.targets)
        if some_group_has_no_guess:
            return

        for name, group in layers.items():
            for guess in self._guesses_for(group):
                if self._layer_agrees(name, recipes | guess):
                    recipes |= guess
                    break
        for guess in self._guesses_for(the_rest):
            yield recipes | guess

    def _guesses_for(self, group: _Group) -> Iterator[Recipes]:
        affordable = _MOST_COPIED // total_size(self._everything.targets)
        tries = min(_MOST_TRIES, max(affordable, _FEWEST_TRIES))
        # An unchanged group needs only the first guess, which pairs its arrays by name.
        if set(group.targets) == set(group.sources):
            tries = 1
        return islice(rearrangements(group.targets, group.sources), tries)

    def _layer_agrees(self, name: str, recipes: Recipes) -> bool:
        """Whether the layer returns what was recorded for it."""
        weight_map = Rearrangement(recipes | self._constants)
        calls = self._replay.layer_calls(self._largest_case, weight_map)
        return any(call.name == name and call.output_agrees for call in calls)


def _by_order_alone(group: _Group) -> Recipes:
    """The first guess that ignores names. Names mislead after a Sequential is renumbered."""
    numbered = [target._replace(name=f"#{place}") for place, target in enumerate(group.targets)]
    by_number = next(rearrangements(numbered, group.sources), None)
    if by_number is None:
        return {}
    return {target.name: by_number[f"#{place}"] for place, target in enumerate(group.targets)}


def _split_by_layer(everything: _Group, names: Sequence[str]) -> tuple[dict[str, _Group], _Group]:
    """A group for each layer that holds equally many numbers on both sides, and one for the rest.

    The layers' ``names`` come innermost first, so each array goes to the smallest such layer.
    """
    layers = {}
    the_rest = everything
    for name in dict.fromkeys(names):
        targets = [slot for slot in the_rest.targets if slot.name.startswith(f"{name}.")]
        sources = [slot for slot in the_rest.sources if slot.name.startswith(f"{name}.")]
        if targets and total_size(targets) == total_size(sources):
            layers[name] = _Group(targets, sources)
            the_rest = _Group(
                [slot for slot in the_rest.targets if slot not in targets],
                [slot for slot in the_rest.sources if slot not in sources],
            )
    return layers, the_rest


def _cases_to_test_guesses(replay: Replay) -> Sequence[Case]:
    """A few cases on which a wrong guess does not pass by chance, the largest last.

    If it can, it takes single graphs of some size that were run with noise on the weights.
    """

    def edges_then_nodes(case: Case) -> tuple[int, int]:
        nodes, edges = replay.size_of(case)
        return edges, nodes

    only_with_noise = Way(perturbed=True)  # The usual call, in eval mode, without gradients.
    perturbed = [case for case in replay.cases if case.way == only_with_noise]
    single = [case for case in perturbed if len(case.graphs) == 1] or replay.cases
    by_size = sorted(single[:_CASES_LOOKED_AT], key=edges_then_nodes)
    without_largest = by_size[:-1]  # That may be the record's graph of hundreds of nodes.
    return without_largest[-_CASES_TESTED:] or single[:1]
