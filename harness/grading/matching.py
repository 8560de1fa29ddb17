"""Finds values for a student's parameters under which their layer should equal the solution.

The solution's weights are cut, stacked and transposed into every form that fits each parameter,
and the combinations are tried, likeliest first.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, permutations, product
from math import prod

import numpy as np

from gnncheck.grading.host import Shape
from gnncheck.reference.graph import Array

MAX_TRIES = 600
_MAX_COMBINATIONS = 30_000
_MAX_OPTIONS = 100


@dataclass(frozen=True)
class _Piece:
    """Values made from the solution's weights, or None to leave a parameter as it was built.

    Attributes:
        uses: a bit for each of the solution's numbers that went into it.
        cost: how unusual a choice it is.
        origin: the name of the solution's parameter, and its place among them from 0 to 1.
    """

    values: Array | None
    uses: int = 0
    cost: float = 0
    origin: tuple[str, float] = ("", 0)


def assignments(
    shapes: Mapping[str, Shape], weights: Mapping[str, Array]
) -> Iterator[dict[str, Array]]:
    """Values for the parameters in ``shapes``, such that every number in ``weights`` is used."""
    pieces = list(_pieces(weights))
    pieces += _folded(pieces)
    options = [
        _options(name, shape, place / len(shapes), pieces)
        for place, (name, shape) in enumerate(shapes.items())
    ]
    everything = (1 << sum(weight.size for weight in weights.values())) - 1
    if _union([piece for each in options for piece in each]) != everything:
        return
    complete = (c for c in islice(_cheapest(options), _MAX_COMBINATIONS) if _union(c) == everything)
    for choice in islice(complete, MAX_TRIES):
        yield {n: p.values for n, p in zip(shapes, choice, strict=True) if p.values is not None}


def zeroes_only_biases(values: Mapping[str, Array]) -> bool:
    return all(value.any() or "bias" in name for name, value in values.items())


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
        cuts = [(numbers, 0.0)]
        for axis, size in enumerate(numbers.shape):
            if size % 2 == 0:
                cuts += [
                    (half, 0.0 if numbers.ndim == 1 else 1.0) for half in np.split(numbers, 2, axis)
                ]
        if numbers.ndim > 2:
            cuts += [(part, 0.1 * k) for k, part in enumerate(numbers)]
        for cut, cost in cuts:
            uses = sum(1 << (start + number) for number in cut.ravel().tolist())
            values = np.asarray(weight.ravel()[cut]).squeeze()
            yield _Piece(values, uses, cost, (name, place / len(weights)))
        start += weight.size


def _folded(pieces: list[_Piece]) -> list[_Piece]:
    """A vector folded into a matrix, as where scores are taken straight from the inputs."""
    return [
        _Piece(turned @ b, first.uses | second.uses, first.cost + second.cost + 3, second.origin)
        for first, second in product(pieces, repeat=2)
        if (a := first.values) is not None and (b := second.values) is not None
        if a.ndim == 2 and b.ndim == 1 and not first.cost and not first.uses & second.uses
        for turned in (a, a.T)
        if turned.shape[1] == b.size
    ]


def _stacked(pieces: list[_Piece], size: int) -> Iterator[_Piece]:
    """Two pieces in one fused parameter."""
    halves = [(p, p.values) for p in pieces if p.values is not None and 2 * p.values.size == size]
    for (first, a), (second, b) in product(halves, repeat=2):
        # One matrix may fill both projections. One vector twice would be a second head.
        if a.shape == b.shape and (a.ndim > 1 or first.uses != second.uses):
            cost = first.cost + second.cost + 0.1
            yield _Piece(np.stack([a, b]), first.uses | second.uses, cost, first.origin)


def _options(name: str, shape: Shape, place: float, pieces: list[_Piece]) -> list[_Piece]:
    """What one parameter may hold, likeliest first. Names and order only decide the ranking."""
    size, axes = prod(shape), tuple(length for length in shape if length != 1)
    found: list[_Piece] = []
    for piece in [*pieces, *_stacked(pieces, size)]:
        if piece.values is not None and piece.values.size == size:
            origin, position = piece.origin
            cost = piece.cost + 0.3 * abs(place - position) + 0.2 * (origin != name)
            cost += 3 * (("bias" in name) != ("bias" in origin))
            for order in permutations(range(piece.values.ndim)):
                turned = piece.values.transpose(order)
                found.append(
                    _Piece(turned.reshape(shape), piece.uses, cost + 0.5 * (turned.shape != axes))
                )
    # A bias that the solution lacks is zero. A matrix never is, or it could hide an extra term.
    if size == 1 or (len(axes) > 1 and not found):
        found.append(_Piece(None, cost=0.5 if "bias" in name else 0.1))
    if len(axes) <= 1 and size <= 100_000:
        found.append(_Piece(np.zeros(shape, np.float32), cost=0.4 if "bias" in name else 1))
    found.sort(key=lambda piece: piece.cost)
    distinct: dict[tuple[int, bytes], _Piece] = {}
    for piece in found:
        distinct.setdefault((piece.uses, np.asarray(piece.values, float).tobytes()), piece)
    return list(distinct.values())[:_MAX_OPTIONS] or [_Piece(None)]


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
