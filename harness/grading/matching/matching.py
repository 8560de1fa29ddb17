"""Finds values for a student's parameters under which their layer should equal the solution.

The solution's weights are cut, stacked and transposed into every form that fits each parameter,
and the combinations are tried, likeliest first.
"""

import heapq
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, permutations, product
from math import prod

import numpy as np

from gnncheck.grading.running.answers import Shape
from gnncheck.reference.graphs.graph import Array

MAX_TRIES = 600
#: No layer at these widths has more, and values for one that claims to would fill the memory.
MAX_NUMBERS = 100_000
_MAX_COMBINATIONS = 30_000
_MAX_OPTIONS = 60
#: With more tensors than this, the combinations are too many to try.
_MAX_TENSORS = 14


def is_bias(name: str) -> bool:
    """Whether a parameter's name says that it is a bias."""
    return re.search(r"bias|(^|\.)b_?\d*$", name) is not None


class Values(dict[str, Array]):
    """Values for a student's parameters.

    Attributes:
        recipe: how each was made from the solution's weights, in words that fit any widths.
    """

    recipe: Mapping[str, str] = {}

    @property
    def zeroes_only_biases(self) -> bool:
        return all(value.any() or is_bias(name) for name, value in self.items())


@dataclass(frozen=True)
class _Piece:
    """Values made from the solution's weights, or None to leave a parameter as it was built.

    Attributes:
        uses: a bit for each of the solution's numbers that went into it.
        cost: how unusual a choice it is.
        origin: the name of the solution's parameter, and its place among them from 0 to 1.
    """

    values: Array | None
    recipe: str
    uses: int = 0
    cost: float = 0
    origin: tuple[str, float] = ("", 0)


def assignments(
    shapes: Mapping[str, Shape], weights: Mapping[str, Array], like: Values | None = None
) -> Iterator[Values]:
    """Values for the parameters in ``shapes``, such that every number in ``weights`` is used.

    The recipe of ``like`` comes first. At equal widths, sizes alone say little about roles.
    """
    if max(len(shapes), len(weights)) > _MAX_TENSORS:
        return
    pieces = list(_pieces(weights))
    pieces += _folded(pieces)
    recipes = like.recipe if like else {}
    options = [
        _ranked(_options(name, shape, place / len(shapes), pieces), recipes.get(name))
        for place, (name, shape) in enumerate(shapes.items())
    ]
    everything = (1 << sum(weight.size for weight in weights.values())) - 1
    if _union([piece for each in options for piece in each]) != everything:
        return
    complete = (c for c in islice(_cheapest(options), _MAX_COMBINATIONS) if _union(c) == everything)
    for choice in islice(complete, MAX_TRIES):
        chosen = dict(zip(shapes, choice, strict=True))
        values = Values({name: p.values for name, p in chosen.items() if p.values is not None})
        values.recipe = {name: piece.recipe for name, piece in chosen.items()}
        yield values


def has_room(shapes: Mapping[str, Shape], weights: Mapping[str, Array]) -> bool:
    """Whether the parameters can hold all of the weights, biases too."""
    sizes = {name: prod(shape) for name, shape in shapes.items()}
    if sorted(sizes.values()) == sorted(weight.size for weight in weights.values()):
        return True
    if max(len(shapes), len(weights)) <= _MAX_TENSORS:
        return next(assignments(shapes, weights), None) is not None
    needed = sum(weight.size for name, weight in weights.items() if is_bias(name))
    return sum(size for name, size in sizes.items() if is_bias(name)) >= needed


def _union(pieces: list[_Piece]) -> int:
    uses = 0
    for piece in pieces:
        uses |= piece.uses
    return uses


def _pieces(weights: Mapping[str, Array]) -> Iterator[_Piece]:
    """Each weight, its halves and its slices."""
    start = 0
    for place, (name, weight) in enumerate(weights.items()):
        numbers = np.arange(weight.size).reshape(weight.shape).squeeze()
        cuts = [(numbers, name, 0.0)]
        for axis, size in enumerate(numbers.shape):
            if size % 2 == 0:
                cost = 1.0 if numbers.ndim > 1 else 0.0
                for k, half in enumerate(np.split(numbers, 2, axis)):
                    cuts.append((half, f"half {k} of {name} along {axis}", cost))
        if numbers.ndim > 2:
            cuts += [(part, f"{name}[{k}]", 0.1 * k) for k, part in enumerate(numbers)]
        for cut, recipe, cost in cuts:
            uses = sum(1 << (start + number) for number in cut.ravel().tolist())
            values = np.asarray(weight.ravel()[cut]).squeeze()
            yield _Piece(values, recipe, uses, cost, (name, place / len(weights)))
        start += weight.size


def _joined(values: Array, how: str, first: _Piece, second: _Piece, cost: float) -> _Piece:
    recipe = f"({first.recipe}) {how} ({second.recipe})"
    cost += first.cost + second.cost
    return _Piece(values, recipe, first.uses | second.uses, cost, first.origin)


def _folded(pieces: list[_Piece]) -> list[_Piece]:
    """A vector folded into a matrix, as where scores are taken straight from the inputs."""
    return [
        _joined(b @ turned, how, vector, matrix, 3)
        for vector, matrix in product(pieces, repeat=2)
        if (a := matrix.values) is not None and (b := vector.values) is not None
        if a.ndim == 2 and b.ndim == 1 and not matrix.cost and not matrix.uses & vector.uses
        for how, turned in (("times", a), ("times transposed", a.T))
        if len(turned) == b.size
    ]


def _stacked(pieces: list[_Piece], size: int) -> Iterator[_Piece]:
    """Two pieces in one fused parameter."""
    halves = [(p, p.values) for p in pieces if p.values is not None and 2 * p.values.size == size]
    for (first, a), (second, b) in product(halves, repeat=2):
        # One matrix may fill both projections. One vector twice would be a second head.
        if a.shape == b.shape and (a.ndim > 1 or first.uses != second.uses):
            yield _joined(np.stack([a, b]), "above", first, second, 0.1)


def _options(name: str, shape: Shape, place: float, pieces: list[_Piece]) -> list[_Piece]:
    """What one parameter may hold. Names and order only decide the cost."""
    size, axes = prod(shape), tuple(length for length in shape if length != 1)
    found: list[_Piece] = []
    for piece in [*pieces, *_stacked(pieces, size)]:
        if piece.values is not None and piece.values.size == size:
            origin, position = piece.origin
            cost = piece.cost + 0.3 * abs(place - position) + 0.2 * (origin != name)
            cost += 3 * (is_bias(name) != is_bias(origin))
            for order in permutations(range(piece.values.ndim)):
                turned, recipe = piece.values.transpose(order), f"{piece.recipe}, axes {order}"
                reshaping = 0.5 * (turned.shape != axes)
                found.append(_Piece(turned.reshape(shape), recipe, piece.uses, cost + reshaping))
    # A bias that the solution lacks is zero. A matrix never is, or it could hide an extra term.
    if len(axes) <= 1 and size <= MAX_NUMBERS:
        found.append(_Piece(np.zeros(shape, np.float32), "0", cost=0.4 if is_bias(name) else 1))
    if size == 1 or not found:
        found.append(_Piece(None, "as built", cost=0.5 if is_bias(name) else 0.1))
    return found


def _ranked(options: list[_Piece], preferred: object) -> list[_Piece]:
    """Distinct options, likeliest first."""
    options = [replace(p, cost=-1) if p.recipe == preferred else p for p in options]
    distinct: dict[tuple[int, bytes], _Piece] = {}
    for piece in sorted(options, key=lambda piece: piece.cost):
        distinct.setdefault((piece.uses, np.asarray(piece.values, float).tobytes()), piece)
    return list(distinct.values())[:_MAX_OPTIONS]


def _cheapest(options: list[list[_Piece]]) -> Iterator[list[_Piece]]:
    """Every combination, by rising total cost."""
    waiting = [(0.0, (0,) * len(options), 0)]
    while waiting:
        cost, ranks, last_raised = heapq.heappop(waiting)
        yield [each[rank] for each, rank in zip(options, ranks, strict=True)]
        for i in range(last_raised, len(options)):
            if ranks[i] + 1 < len(options[i]):
                step = options[i][ranks[i] + 1].cost - options[i][ranks[i]].cost
                heapq.heappush(
                    waiting, (cost + step, (*ranks[:i], ranks[i] + 1, *ranks[i + 1 :]), i)
                )
