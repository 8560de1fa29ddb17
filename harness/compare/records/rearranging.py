"""Lists the ways to make a model's weights from those in a record, the likeliest first.

A *record* is a file of an earlier model's weights and outputs, without its code. Two models that
can both be run are matched number by number, through their gradients. A record cannot be run, so
whole arrays are tried instead: renamed, transposed, flattened, joined or cut into equal parts.

The record's arrays are the *sources*, and the model's are the *targets*. A ``Recipe`` makes one
target. A target of shape [8, 3] might be two [4, 3] sources joined, or a [3, 8] source transposed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import prod
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from gnncheck.compare.records.record import ArrayType
from gnncheck.compare.state import State

#: The most sources that are joined into one target. An LSTM joins the matrices of four gates.
_MOST_PARTS = 4
#: The sources to join are chosen from among this many, the first that would fit.
_MOST_CANDIDATES_TO_JOIN = 5
#: The search gives up after backtracking this often.
_MOST_DEAD_ENDS = 5000


class Slot(NamedTuple):
    """The description of one source or target, without its values."""

    name: str
    shape: tuple[int, ...]
    type: ArrayType  # "learnt", "mean", "variance" or "constant".

    @property
    def size(self) -> int:
        return prod(self.shape)


class Piece(NamedTuple):
    """Part number ``place`` of a source that is cut into ``parts`` equal parts along ``axis``."""

    name: str
    place: int = 0
    parts: int = 1
    axis: int = 0

    def of(self, state: State) -> Tensor:
        whole = state[self.name]
        return whole if self.parts == 1 else whole.chunk(self.parts, self.axis)[self.place]


class Recipe(NamedTuple):
    """Makes one of the model's arrays from pieces, which are joined along ``axis``."""

    pieces: tuple[Piece, ...]
    shape: tuple[int, ...]
    axis: int = 0
    transposed: bool = False

    def of(self, state: State) -> Tensor:
        parts = [piece.of(state) for piece in self.pieces]
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, self.axis)
        return (joined.T if self.transposed else joined).reshape(self.shape)


#: A recipe for each of some of the model's arrays, by name.
Recipes: TypeAlias = dict[str, Recipe]


@dataclass(frozen=True)
class Rearrangement:
    """A map from the record's state dict to the model's."""

    recipes: Mapping[str, Recipe]

    def __call__(self, state: State) -> State:
        return {name: recipe.of(state) for name, recipe in self.recipes.items()}


def total_size(slots: Sequence[Slot]) -> int:
    return sum(slot.size for slot in slots)


def whole(source: Slot) -> Recipe:
    """The recipe that takes this source as it is."""
    return Recipe((Piece(source.name),), source.shape)


def rearrangements(targets: Sequence[Slot], sources: Sequence[Slot]) -> Iterator[Recipes]:
    """Each way to give every target a recipe, so that each number of the sources is used once."""
    if total_size(targets) != total_size(sources):
        return
    if not targets:
        yield {}
        return

    # A depth-first search, with a list as its stack, since a model may have thousands of arrays.
    chosen: list[Recipe] = []
    # For each target up to the present one, the recipes that are still to be tried.
    untried = [_recipes_for(targets[0], sources, [])]
    dead_ends = 0
    while untried and dead_ends < _MOST_DEAD_ENDS:
        recipe = next(untried[-1], None)
        if recipe is None:
            untried.pop()
            chosen = chosen[:-1]
            dead_ends += 1
        elif len(untried) == len(targets):
            yield dict(zip((each.name for each in targets), [*chosen, recipe], strict=True))
        else:
            chosen.append(recipe)
            used = [piece for each in chosen for piece in each.pieces]
            untried.append(_recipes_for(targets[len(chosen)], sources, used))


def _recipes_for(target: Slot, sources: Sequence[Slot], used: Sequence[Piece]) -> Iterator[Recipe]:
    """Each way to make the target of pieces not yet ``used``: from one array, a part, or several.

    A source with the target's name is tried first.
    """
    alike = [each for each in sources if each.type == target.type]
    alike.sort(key=lambda each: each.name != target.name)
    begun = {piece.name: piece for piece in used}  # A used piece of each source that has one.
    untouched = [each for each in alike if each.name not in begun]

    for source in untouched:
        if _is_reshaping(source.shape, target.shape):
            yield Recipe((Piece(source.name),), target.shape)
        if len(source.shape) == 2 and min(source.shape) > 1 and source.shape[::-1] == target.shape:
            yield Recipe((Piece(source.name),), target.shape, transposed=True)

    for source in alike:
        for piece in _parts_that_fit(source, target):
            earlier = begun.get(source.name, piece)
            is_cut_alike = (earlier.parts, earlier.axis) == (piece.parts, piece.axis)
            if is_cut_alike and piece not in used:
                yield Recipe((piece,), target.shape)

    for axis, length in enumerate(target.shape):
        smaller = [each for each in untouched if _is_shorter(each.shape, target.shape, axis)]
        for count in range(2, _MOST_PARTS + 1):
            for parts in permutations(smaller[:_MOST_CANDIDATES_TO_JOIN], count):
                if sum(part.shape[axis] for part in parts) == length:
                    yield Recipe(tuple(Piece(part.name) for part in parts), target.shape, axis)


def _is_reshaping(source: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """As from [1, heads, width] to [heads, width] or [heads * width], but not [4, 6] to [6, 4]."""
    long_axes = [[length for length in shape if length != 1] for shape in (source, target)]
    if long_axes[0] == long_axes[1]:
        return True
    return prod(source) == prod(target) and len(long_axes[0]) != len(long_axes[1])


def _is_shorter(part: tuple[int, ...], whole: tuple[int, ...], axis: int) -> bool:
    """Whether ``part`` is shorter than ``whole`` along this axis, and equal along all others."""
    if len(part) != len(whole) or not 0 < part[axis] < whole[axis]:
        return False
    return part[:axis] == whole[:axis] and part[axis + 1 :] == whole[axis + 1 :]


def _parts_that_fit(source: Slot, target: Slot) -> Iterator[Piece]:
    for axis, length in enumerate(source.shape):
        if _is_shorter(target.shape, source.shape, axis) and length % target.shape[axis] == 0:
            count = length // target.shape[axis]
            yield from (Piece(source.name, place, count, axis) for place in range(count))
