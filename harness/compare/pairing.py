"""Decides which weights two bound models get when a law compares them.

A *bound* model is a ``Binding``: the user's code with the way to call it. Its *forms* are further
bindings, with an optional argument added or left out. ``Pair`` matches the weights, and stores the
result in the bindings of both models, where the engine finds it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from gnncheck.compare import inputs
from gnncheck.compare.alternatives import alternative_calls, call_as_they_agree, plain_edges
from gnncheck.compare.gradients import gradients_of_both
from gnncheck.compare.ignored_arguments import drop_forms_that_both_ignore
from gnncheck.compare.matching import Differs, Match, Matched, Unmatched, match, quick_match
from gnncheck.compare.modes import OneActivation
from gnncheck.compare.shared_weights import (
    EqualValues,
    MapFunction,
    Mapped,
    OwnWeights,
    Witnessing,
)
from gnncheck.compare.side import CannotRun, by_name
from gnncheck.compare.state import load_state, roles_in, state_of
from gnncheck.compare.torch_side import Input, TorchSide, weights_of
from gnncheck.compare.unknowns import Unknowns
from gnncheck.compare.weight_map import WeightMap, by_names, written_out
from gnncheck.compare.weight_norm import normed_weights
from gnncheck.properties.engine.model import Matching
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy

_MAP_HINT = "if one's weights are worked out from the other's, give that as weight_map="
#: A script that spells out more characters of weights than this is no use to its reader.
_LONGEST_WITNESS = 4000


class Pair:
    """A bound model and its ``other``, whose weights are to be matched."""

    def __init__(self, binding: Binding, seed: int) -> None:
        assert binding.other is not None
        self._model, self._other, self._seed = binding, binding.other, seed
        self._in_domain = inputs.in_the_domain(binding, seed)
        #: Whether buffers, such as a table of centres, count as weights in the match at hand.
        self._with_constants = False

    def for_equivalent(self, weight_map: MapFunction | None) -> Sequence[Graph]:
        """Prepares the law ``equivalent``. Gives graphs that its search must include."""
        self._align_output_shapes()
        self._allow_float64()
        self._other.keeps_state = self._plain_sides[1].keeps_state
        drop_forms_that_both_ignore(self._model, self._plain_sides, self._seed)
        if weight_map is not None:
            self._try_out(weight_map)
            self._share(Mapped(weight_map, self._other.template), Matching.MAPPED)
            call_as_they_agree(self._model, self._seed)
            return []

        self._choose_edges()
        found = self._match()
        if isinstance(found, Differs) and self._match_constants():
            found = Unmatched("they hold other constants, and agree once those are copied")
        elif isinstance(found, Unmatched) and self._hold_constants():
            # One may hold as constants, as a plain function does, what the other learns.
            self._with_constants = True
            again = match(*self._sides(self._in_domain, constants=True))
            found = found if isinstance(again, Unmatched) else again
        if isinstance(found, Matched):
            self._share(Mapped(self._written(found), self._other.template), Matching.MAPPED)
        elif isinstance(found, Differs):
            self._share(self._weights_that_show(found), Matching.REFUTED)
            return [self._in_domain[found.witness.trial % len(self._in_domain)].graph]
        else:
            reason = f"the weights could not be matched: {found.reason}. {_MAP_HINT.capitalize()}"
            # The engine reports a law that is "unserved" with this reason, and does not run it.
            unserved = {**self._model.traits.unserved, "equivalent": reason}
            self._model.traits = replace(self._model.traits, unserved=unserved)
        return []

    def for_same(self) -> None:
        """Prepares the law ``same``, so that both get the same noise on matching weights.

        It pairs the weights by name, or else by the matcher, or else by their values. If none of
        these works, each model keeps its own.
        """
        # Copies, since the first copy of a compiled function has other names for its modules.
        mine, theirs = self._model.template.copy(), self._other.template.copy()
        names = _corresponding_names(mine, theirs)
        if names is not None and _are_equal(names, mine, theirs):
            self._share(
                Mapped(by_names(names), self._other.template, keeps_given=True), Matching.MAPPED
            )
            return

        found: Match = Unmatched("only one of them has weights that can be reached")
        if mine.weights and theirs.weights:
            found = self._match(try_alternatives=False)
        if isinstance(found, Matched):
            self._share(
                Mapped(self._written(found), self._other.template, keeps_given=True),
                Matching.MAPPED,
            )
        elif isinstance(found, Differs) and _hold_the_same_numbers(mine, theirs):
            self._share(EqualValues(), Matching.OWN)
        else:
            self._share(OwnWeights(), Matching.OWN)
            line = "other weights than the given ones, since the two models' could not be matched"
            self._model.not_tried.append(line)

    def weight_map(self) -> WeightMap:
        """For porting a checkpoint. Raises InputError if the weights cannot be matched."""
        self._align_output_shapes()
        self._choose_edges()
        found = self._match_constants() or self._match()
        if isinstance(found, Matched):
            return self._written(found)
        verdict = "differ" if isinstance(found, Differs) else "could not be matched"
        raise InputError(
            f"{self._model.name} and {self._other.name} {verdict}: {found.reason}. "
            "gnncheck.equivalent says more"
        )

    # Matching.

    @cached_property
    def _plain_sides(self) -> list[TorchSide]:
        return [TorchSide(each, self._in_domain) for each in (self._model, self._other)]

    def _sides(self, graphs: Sequence[Input], constants: bool = False) -> list[TorchSide]:
        if not constants:
            return [side.on(graphs) for side in self._plain_sides]
        return [TorchSide(each, graphs, constants) for each in (self._model, self._other)]

    def _choose_edges(self) -> None:
        """The example's matrix goes to a side that asks for edges only if the two agree on it."""
        alternative = plain_edges(self._model)
        if alternative and not isinstance(match(*self._sides(self._in_domain)), Matched):
            alternative.apply()
            del self._plain_sides
            self._model.notes.append(alternative.note)

    def _match(self, try_alternatives: bool = True) -> Match:
        """Matches the weights, on the widest range of graphs on which the two agree.

        Graphs beyond the domain come first, since they tell more weights apart. If the two do not
        match there, the match inside the domain stands, unless another way to call them does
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

    def _match_constants(self) -> Matched | None:
        """A quick match that counts buffers as weights. None if it fails, or there are none."""
        if not self._hold_constants():
            return None
        return _quick_match(self._sides(self._in_domain, constants=True))

    def _hold_constants(self) -> bool:
        both = self._model, self._other
        return any(weights_of(each, with_constants=True) != weights_of(each) for each in both)

    def _written(self, found: Matched) -> WeightMap:
        return written_out(found.transfer, self._model, self._other)

    def _weights_that_show(self, found: Differs) -> OwnWeights:
        """The weights under which the search will look for the smallest graph where they differ.

        These are the matcher's witness. If a script could not spell that out briefly, the model
        gets the other's weights through the best pairing that was reached.
        """
        notes = [f"no rearrangement of the weights makes them agree: {found.reason}"]
        if agreement := self._where_they_agree():
            notes = [f"they agree {agreement}", *notes]
        if found.nearest is not None:
            notes.append("this place rests on a guess at which weights are partners")
        notes.append(_MAP_HINT)

        mine = self._as_state(self._model, found.witness.model)
        witnessing = Witnessing(
            mine, self._as_state(self._other, found.witness.reference), notes=notes
        )
        if found.nearest is not None and witnessing.length_as_code() > _LONGEST_WITNESS:
            nearest = self._written(Matched(found.nearest))
            return Mapped(nearest, self._other.template, notes=notes)
        return witnessing

    def _as_state(self, binding: Binding, entries: Array) -> dict[str, Array]:
        """A state dict from flat weights, which are rounded since a script may show them."""
        state = by_name(weights_of(binding, self._with_constants), entries.round(6))
        for direction, length, dim in normed_weights(binding):
            weight = torch.tensor(state[direction])
            state[length] = torch.norm_except_dim(weight, pow=2, dim=dim).numpy()
        return state

    def _where_they_agree(self) -> str | None:
        """Words to follow "they agree", such as "on undirected graphs"."""
        for words, sides in self._narrower_pairs():
            if _quick_match(sides):
                return words
        return None

    def _narrower_pairs(self) -> Iterator[tuple[str, list[TorchSide]]]:
        """The two sides under each restriction that might make them agree, with words for it."""
        both = self._model, self._other
        sides = [
            TorchSide(each, self._in_domain, self._with_constants, OneActivation()) for each in both
        ]
        yield "but for an activation function", sides
        for words, graphs in inputs.narrower_families(self._model, self._seed):
            if graphs:
                yield words, self._sides(graphs, self._with_constants)

    # Telling the engine.

    def _share(self, weights: OwnWeights, matching: Matching) -> None:
        """Tells each form of both models how the two get their weights."""
        for form in (self._model, *self._model.forms.values()):
            assert form.other is not None
            form.shared_weights = form.other.shared_weights = weights
            form.compare_gradients = gradients_of_both
            form.other.keeps_state = self._other.keeps_state
            can_perturb = form.traits.can_perturb
            if isinstance(weights, Mapped):  # Then the noise goes into the other's weights.
                can_perturb = form.other.traits.can_perturb
            form.traits = replace(form.traits, matching=matching, can_perturb=can_perturb)

    def _allow_float64(self) -> None:
        """Lets the engine run both in float64, since a deep network rounds too much in float32.

        Having a ``precise_epsilon`` is what allows that. It is set to float32's, so the tolerance
        stays as it was: a model's constants may have been worked out in float32.
        """
        for form in (self._model, *self._model.forms.values()):
            assert form.other is not None
            if form.runs_in_float64 and form.other.runs_in_float64:
                form.precise_epsilon = form.other.precise_epsilon = FLOAT32_EPSILON

    def _align_output_shapes(self) -> None:
        """Has the other's rows read in the model's shapes, as [heads * width] for [heads, width].

        Raises InputError unless each output has as many numbers in a row on both sides.
        """
        theirs = self._other.caller.spec.outputs
        for own_path, path in self._other.output_names.items():
            mine, other = self._model.caller.spec.outputs[path], theirs[own_path]
            if mine.shape is None or other.shape is None:
                continue
            if mine.rows != other.rows or np.prod(mine.shape) != np.prod(other.shape):
                raise InputError(
                    f"cannot compare {self._model.name} with {self._other.name}: the one's {path} "
                    f"has the shape {list(mine.shape)} per {mine.rows}, and the other's "
                    f"{list(other.shape)} per {other.rows}"
                )
            self._other.output_shapes[own_path] = mine.shape

    def _try_out(self, weight_map: MapFunction) -> None:
        """Raises InputError if the user's map does not fit. Notes the weights that it omits."""
        state = {
            name: each.detach() for name, each in state_of(self._other.template.copy()).items()
        }
        try:
            mapped = weight_map(state)
        except Exception as error:
            given = f"It was given {listing(list(state), 12)}"
            raise InputError(f"weight_map raised {error!r}. {given}") from error
        if not isinstance(mapped, Mapping):
            raise InputError(f"weight_map must give a state dict, got {type(mapped).__name__}")
        copy = self._model.template.copy()
        try:
            load_state(copy, mapped)
        except (InputError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"what weight_map gave does not fit: {error}") from error
        own = state_of(copy)
        filled = {id(own[name]) for name in mapped}
        if left := [name for name in roles_in(copy) if id(own[name]) not in filled]:
            line = f"weight_map gives no {listing(left)}, so the model kept its own"
            self._model.notes.append(line)


def _quick_match(sides: Sequence[TorchSide]) -> Matched | None:
    with suppress(CannotRun):
        return quick_match(*map(Unknowns.of, sides))
    return None


def _corresponding_names(model: ModelCopy, other: ModelCopy) -> dict[str, str] | None:
    """The other's name for each of the model's, if they differ at most by a wrapper's prefix."""
    mine, theirs = list(roles_in(model)), list(roles_in(other))
    if len(mine) != len(theirs):
        return None
    if set(mine) == set(theirs):
        return {name: name for name in mine}
    in_order = dict(zip(mine, theirs, strict=True))
    differ_by_a_prefix = all(a.endswith(b) or b.endswith(a) for a, b in in_order.items())
    return in_order if differ_by_a_prefix else None


def _are_equal(names: Mapping[str, str], model: ModelCopy, other: ModelCopy) -> bool:
    mine, theirs = state_of(model), state_of(other)
    return all(
        mine[a].shape == theirs[b].shape
        and torch.equal(mine[a].cpu(), theirs[b].cpu().to(mine[a].dtype))
        for a, b in names.items()
    )


def _hold_the_same_numbers(model: ModelCopy, other: ModelCopy) -> bool:
    def numbers(copy: ModelCopy) -> torch.Tensor:
        parts = [weight.detach().flatten().double().cpu() for weight in copy.weights]
        return torch.cat(parts).sort().values

    return torch.equal(numbers(model), numbers(other))
