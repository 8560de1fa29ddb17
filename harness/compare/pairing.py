"""Decides which weights two models get when a law compares them.

``Pair`` tries to *match* the weights: to find which number of the model stands for which number of
the other model. Matching ends in one of three ways:

- ``Matched``: the model gets the other's weights, rearranged by a map.
- ``Differs``: no rearrangement makes them agree. Both models get the weights that showed this, so
  that the law's search finds the difference again and shrinks it.
- ``Unmatched``: no rearrangement was found, and no evidence against one either.

Matching calls each model through a ``TorchSide``, which runs the model with any values in its
weights. A *constant* is a buffer of several floats, such as the centres of radial basis functions.
Constants are left alone at first, and are treated as weights only where that helps.

``Pair`` stores its decision in the bindings of both models, where the engine finds it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from gnncheck.compare import inputs
from gnncheck.compare.alternatives import (
    alternative_calls,
    switch_to_call_that_agrees,
    unnormalised_adjacency,
)
from gnncheck.compare.entry_map import EntryMap
from gnncheck.compare.given_weights import hold_the_same_numbers, names_of_equal_weights
from gnncheck.compare.gradients import gradients_of_both
from gnncheck.compare.ignored_arguments import drop_forms_that_both_ignore
from gnncheck.compare.matching import Differs, Match, Matched, Unmatched, match, quick_match
from gnncheck.compare.modes import OneActivation
from gnncheck.compare.shared_weights import (
    EqualValues,
    FixedWeights,
    MapFunction,
    Mapped,
    OwnWeights,
    WeightSharing,
)
from gnncheck.compare.side import CannotRun, by_name
from gnncheck.compare.state import load_state, state_of, weight_types
from gnncheck.compare.torch_side import Input, TorchSide, weights_of
from gnncheck.compare.unknowns import Unknowns
from gnncheck.compare.weight_map import WeightMap, renaming_map, written_as_code
from gnncheck.compare.weight_norm import normed_weights
from gnncheck.properties.engine.model import Matching
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.binding import Binding

_MAP_HINT = "if one's weights are worked out from the other's, give that as weight_map="
#: A reproduction that spells out more characters of weights than this is of no use to its reader.
_MOST_CHARACTERS_OF_WEIGHTS = 4000


class Pair:
    """A model's binding, and that of the model that it is compared with, ``binding.other``."""

    def __init__(self, binding: Binding, seed: int) -> None:
        assert binding.other is not None
        self._model = binding
        self._other = binding.other
        self._seed = seed
        self._in_domain = inputs.in_the_domain(binding, seed)
        #: Whether the weights in a ``Differs`` include values for the constants.
        self._evidence_has_constants = False

    def for_equivalent(self, weight_map: MapFunction | None) -> Sequence[Graph]:
        """Prepare the law ``equivalent``. Returns any graphs that the law's search must include."""
        self._align_output_shapes()
        self._allow_float64()
        _, other_side = self._usual_sides
        self._other.keeps_state = other_side.keeps_state
        drop_forms_that_both_ignore(self._model, self._usual_sides, self._seed)
        if weight_map is not None:
            self._check_users_map(weight_map)
            self._share(Mapped(weight_map, self._other.template), Matching.MAPPED)
            switch_to_call_that_agrees(self._model, self._seed)
            return []

        self._choose_adjacency()
        found = self._allowing_for_constants(self._match())
        if isinstance(found, Matched):
            weight_map = self._as_code(found.entry_map)
            self._share(Mapped(weight_map, self._other.template), Matching.MAPPED)
            return []
        if isinstance(found, Differs):
            self._share(self._weights_that_show(found), Matching.REFUTED)
            # A side takes its inputs in turn, so this is the input on which the two differed.
            return [self._in_domain[found.evidence.call_number % len(self._in_domain)].graph]

        reason = f"the weights could not be matched: {found.reason}. {_MAP_HINT.capitalize()}"
        # The engine does not run a law that is listed in `unserved`, and reports this reason.
        unserved = {**self._model.traits.unserved, "equivalent": reason}
        self._model.traits = replace(self._model.traits, unserved=unserved)
        return []

    def for_same(self) -> None:
        """Prepare the law ``same``.

        That law first runs each model with the weights that it was given. It then adds noise to
        the weights, and corresponding weights must get the same noise.
        """
        # Use copies, since the template of a compiled function has other names for its modules.
        mine, theirs = self._model.template.copy(), self._other.template.copy()
        names = names_of_equal_weights(mine, theirs)
        if names is not None:
            self._share_noise_through(renaming_map(names))
            return

        found: Match = Unmatched("only one of them has weights that can be reached")
        if mine.weights and theirs.weights:
            found = self._match(try_alternatives=False)
        if isinstance(found, Matched):
            self._share_noise_through(self._as_code(found.entry_map))
        elif isinstance(found, Differs) and hold_the_same_numbers(mine, theirs):
            # Noise may bring out a difference that the given weights hide. There is no map, so any
            # two equal numbers get equal noise. That is a guess at which numbers correspond, but
            # it cannot cause a false alarm, since the formulas are known to differ.
            self._share(EqualValues(), Matching.OWN)
        else:
            self._share(OwnWeights(), Matching.OWN)
            line = "other weights than the given ones, since the two models' could not be matched"
            self._model.not_tried.append(line)

    def weight_map(self) -> WeightMap:
        """A map for porting a checkpoint. Raises InputError if the weights cannot be matched."""
        self._align_output_shapes()
        self._choose_adjacency()
        found = self._quick_match_with_constants() or self._match()
        if isinstance(found, Matched):
            return self._as_code(found.entry_map)
        verdict = "differ" if isinstance(found, Differs) else "could not be matched"
        raise InputError(
            f"{self._model.name} and {self._other.name} {verdict}: {found.reason}. "
            "gnncheck.equivalent says more"
        )

    # Matching.

    @cached_property
    def _usual_sides(self) -> list[TorchSide]:
        return [TorchSide(each, self._in_domain) for each in (self._model, self._other)]

    def _sides(self, graphs: Sequence[Input], with_constants: bool = False) -> list[TorchSide]:
        """The model's side and the other's, which run on these graphs."""
        if with_constants:
            return [TorchSide(each, graphs, with_constants) for each in (self._model, self._other)]
        return [side.with_inputs(graphs) for side in self._usual_sides]

    def _choose_adjacency(self) -> None:
        """Give a PyG layer a plain adjacency matrix, if a normalised one does not suit it.

        Say that a dense GCN is compared with ``GCNConv``, on an example with a normalised matrix.
        ``GCNConv`` accepts a matrix as its ``edge_index``, so at first both models get that matrix.
        But ``GCNConv`` then normalises a second time. So if the weights do not match, ``GCNConv``
        gets the plain 0/1 matrix from here on.
        """
        alternative = unnormalised_adjacency(self._model)
        if alternative and not isinstance(match(*self._sides(self._in_domain)), Matched):
            alternative.apply()
            del self._usual_sides  # They were measured with the old matrix, so build them again.
            self._model.notes.append(alternative.note)

    def _match(self, try_alternatives: bool = True) -> Match:
        """Match the weights, on the widest range of graphs on which the two models agree.

        Graphs beyond the domain come first, since they tell more weights apart: on undirected
        graphs, the weights for incoming and for outgoing edges look alike. If the models do not
        match there, the result inside the domain stands, unless another way to call them does
        better, such as with a transposed adjacency matrix. The bindings then keep that way.
        """
        wider = inputs.beyond_the_domain(self._model, self._seed)
        if wider and (matched := _quick_match(self._sides(wider))):
            return matched
        found = match(*self._sides(self._in_domain))
        matches_everywhere = isinstance(found, Matched) and not wider
        if matches_everywhere or not try_alternatives:
            return found
        for alternative in alternative_calls(self._model):
            alternative.apply()
            if matched := _quick_match(self._sides(wider or self._in_domain)):
                self._model.notes.append(alternative.note)
                return matched
            alternative.undo()
        return found

    def _allowing_for_constants(self, found: Match) -> Match:
        """Revise the result of a failed match, if the models' constants may be the cause."""
        if isinstance(found, Differs) and self._quick_match_with_constants():
            # The formulas agree, and only the constants differ. Those may be random, or may be a
            # fault, so the models can be called neither equivalent nor different.
            return Unmatched("they hold other constants, and agree once those are copied")
        if isinstance(found, Unmatched) and self._has_constants():
            # One model may hold as constants, as a plain function does, what the other learns.
            with_constants = match(*self._sides(self._in_domain, with_constants=True))
            if not isinstance(with_constants, Unmatched):
                self._evidence_has_constants = True
                return with_constants
        return found

    def _quick_match_with_constants(self) -> Matched | None:
        """A match that treats constants as weights. None if it fails, or there are no constants."""
        if not self._has_constants():
            return None
        return _quick_match(self._sides(self._in_domain, with_constants=True))

    def _has_constants(self) -> bool:
        both = self._model, self._other
        return any(weights_of(each, with_constants=True) != weights_of(each) for each in both)

    def _as_code(self, entry_map: EntryMap) -> WeightMap:
        return written_as_code(entry_map, self._model, self._other)

    # Showing a difference.

    def _weights_that_show(self, found: Differs) -> WeightSharing:
        """The weights under which the law will look for the smallest graph where the models differ.

        These are the weights with which matching met the difference. If they are too long to print
        in a reproduction, the model gets the other's weights through matching's best guess at a
        map.
        """
        notes = [f"no rearrangement of the weights makes them agree: {found.reason}"]
        if agreement := self._where_they_agree():
            notes = [f"they agree {agreement}", *notes]
        # The report can name the line where the models part only if there is a guess at a map. The
        # note's "this place" is that line.
        if found.best_guess is not None:
            notes.append("this place rests on a guess at which weights are partners")
        notes.append(_MAP_HINT)

        mine = self._as_state(self._model, found.evidence.model)
        # Matching calls the other model the `reference`.
        theirs = self._as_state(self._other, found.evidence.reference)
        fixed = FixedWeights(mine, theirs, notes=notes)
        if found.best_guess is not None and fixed.length_as_code() > _MOST_CHARACTERS_OF_WEIGHTS:
            return Mapped(self._as_code(found.best_guess), self._other.template, notes=notes)
        return fixed

    def _as_state(self, binding: Binding, flat_weights: Array) -> dict[str, Array]:
        """A state dict from one vector of weights. It is rounded, since a script may print it."""
        state = by_name(weights_of(binding, self._evidence_has_constants), flat_weights.round(6))
        # Under `weight_norm`, matching took the direction for the whole weight. That is true once
        # the magnitude is the direction's own norm.
        for direction, magnitude, dim in normed_weights(binding):
            weight = torch.tensor(state[direction])
            state[magnitude] = torch.norm_except_dim(weight, pow=2, dim=dim).numpy()
        return state

    def _where_they_agree(self) -> str | None:
        """Words to follow "they agree", such as "on undirected graphs"."""
        for words, sides in self._restricted_sides():
            if _quick_match(sides):
                return words
        return None

    def _restricted_sides(self) -> Iterator[tuple[str, list[TorchSide]]]:
        """The two sides under each restriction that might make them agree, with words for it."""
        with_one_activation = [
            TorchSide(each, self._in_domain, self._evidence_has_constants, OneActivation())
            for each in (self._model, self._other)
        ]
        yield "but for an activation function", with_one_activation
        for words, graphs in inputs.narrower_families(self._model, self._seed):
            if graphs:
                yield words, self._sides(graphs, self._evidence_has_constants)

    # Setting up the bindings.

    def _share_noise_through(self, weight_map: WeightMap) -> None:
        """Use the map only when noise is added. Without noise, each model keeps its own weights."""
        self._share(Mapped(weight_map, self._other.template, keeps_given=True), Matching.MAPPED)

    def _share(self, sharing: WeightSharing, matching: Matching) -> None:
        """Tell each form of both models how the two get their weights."""
        for form in (self._model, *self._model.forms.values()):
            assert form.other is not None
            form.shared_weights = form.other.shared_weights = sharing
            form.compare_gradients = gradients_of_both
            form.other.keeps_state = self._other.keeps_state
            can_perturb = form.traits.can_perturb
            if isinstance(sharing, Mapped):  # Then the noise goes into the other's weights.
                can_perturb = form.other.traits.can_perturb
            form.traits = replace(form.traits, matching=matching, can_perturb=can_perturb)

    def _allow_float64(self) -> None:
        """Let the engine run both in float64, since a deep network rounds too much in float32.

        Having a ``precise_epsilon`` is what allows that. It is set to float32's, so the tolerance
        stays as it was: a model's constants may have been worked out in float32.
        """
        for form in (self._model, *self._model.forms.values()):
            assert form.other is not None
            if form.runs_in_float64 and form.other.runs_in_float64:
                form.precise_epsilon = form.other.precise_epsilon = FLOAT32_EPSILON

    def _align_output_shapes(self) -> None:
        """Have the other's outputs reshaped to the model's, as [heads, width] to [heads * width].

        Raises InputError unless each output has equally many numbers in a row on both sides.
        """
        for their_path, my_path in self._other.output_names.items():
            mine = self._model.caller.spec.outputs[my_path]
            theirs = self._other.caller.spec.outputs[their_path]
            if mine.shape is None or theirs.shape is None:
                continue
            if mine.rows != theirs.rows or np.prod(mine.shape) != np.prod(theirs.shape):
                raise InputError(
                    f"cannot compare {self._model.name} with {self._other.name}: the one's "
                    f"{my_path} has the shape {list(mine.shape)} per {mine.rows}, and the other's "
                    f"{list(theirs.shape)} per {theirs.rows}"
                )
            self._other.output_shapes[their_path] = mine.shape

    def _check_users_map(self, weight_map: MapFunction) -> None:
        """Raise InputError if the user's map does not fit. Add a note if it omits some weights."""
        their_tensors = state_of(self._other.template.copy())
        their_state = {name: tensor.detach() for name, tensor in their_tensors.items()}
        try:
            mapped = weight_map(their_state)
        except Exception as error:
            given = f"It was given {listing(list(their_state), 12)}"
            raise InputError(f"weight_map raised {error!r}. {given}") from error
        if not isinstance(mapped, Mapping):
            raise InputError(f"weight_map must give a state dict, got {type(mapped).__name__}")

        copy = self._model.template.copy()
        try:
            load_state(copy, mapped)
        except (InputError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"what weight_map gave does not fit: {error}") from error
        my_state = state_of(copy)
        filled = {id(my_state[name]) for name in mapped}  # A shared tensor has several names.
        omitted = [name for name in weight_types(copy) if id(my_state[name]) not in filled]
        if omitted:
            line = f"weight_map gives no {listing(omitted)}, so the model kept its own"
            self._model.notes.append(line)


def _quick_match(sides: Sequence[TorchSide]) -> Matched | None:
    """A match if there is a simple one. This seeks no reason for a failure."""
    model, other = sides
    with suppress(CannotRun):
        return quick_match(Unknowns.of(model), Unknowns.of(other))
    return None
