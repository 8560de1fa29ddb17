"""Cuts, stacks and transposes the solution's weights into every form that fits each parameter."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, permutations, product
from math import prod

import numpy as np

from gnncheck.grading.matching.guesses import MAX_NUMBERS, Guess, Sides
from gnncheck.instruments.biases import is_vector
from gnncheck.reference.graphs.graph import Array

_MAX_TRIES = 600
_MAX_COMBINATIONS = 30_000
_MAX_OPTIONS = 60
#: With more tensors than this, the combinations are too many to try.
_MAX_TENSORS = 14


@dataclass(frozen=True)
class _WeightPiece:
    """Values made from the solution's weights.

    Attributes:
        uses: a bit for each of the solution's numbers that went into it.
        cost: how unusual a choice it is.
        origin: the name of the solution's weight.
        position: that weight's place among them, from 0 to 1.
    """

    values: Array
    recipe: str
    uses: int = 0
    cost: float = 0
    origin: str = ""
    position: float = 0


#: The recipe that leaves a parameter as it was built.
_AS_BUILT = "as built"


def rearrangements(sides: Sides, like: Guess | None = None) -> Iterator[Guess]:
    """Values for the parameters that use every number of the weights, likeliest first.

    The recipe of ``like`` comes first. At equal widths, sizes alone say little about roles.
    """
    if _has_too_many_tensors(sides):
        return
    pieces = list(_pieces(sides.weights))
    pieces += list(_products(pieces))
    options = []
    for name in sides.shapes:
        preferred = like.recipe.get(name) if like else None
        options.append(_ranked(_options(sides, name, pieces), preferred))

    all_numbers = (1 << sum(weight.size for weight in sides.weights.values())) - 1
    if _numbers_used(piece for each in options for piece in each) != all_numbers:
        return
    combinations = islice(_cheapest_first(options), _MAX_COMBINATIONS)
    complete = (each for each in combinations if _numbers_used(each) == all_numbers)
    for combination in islice(complete, _MAX_TRIES):
        chosen = dict(zip(sides.shapes, combination, strict=True))
        values = {name: each.values for name, each in chosen.items() if each.recipe != _AS_BUILT}
        yield Guess(values, {name: each.recipe for name, each in chosen.items()})


def has_room(sides: Sides) -> bool:
    """Whether the parameters can hold all of the weights, biases too."""
    sizes = sorted(prod(shape) for shape in sides.shapes.values())
    if sizes == sorted(weight.size for weight in sides.weights.values()):
        return True
    if not _has_too_many_tensors(sides):
        return next(rearrangements(sides), None) is not None
    needed = sum(sides.weights[name].size for name in sides.weight_biases)
    room = sum(prod(shape) for name, shape in sides.shapes.items() if name in sides.biases)
    return room >= needed


def _has_too_many_tensors(sides: Sides) -> bool:
    return max(len(sides.shapes), len(sides.weights)) > _MAX_TENSORS


def _numbers_used(pieces: Iterable[_WeightPiece]) -> int:
    uses = 0
    for piece in pieces:
        uses |= piece.uses
    return uses


def _pieces(weights: Mapping[str, Array]) -> Iterator[_WeightPiece]:
    """Each weight, its halves and its slices."""
    first_bit = 0
    for place, (name, weight) in enumerate(weights.items()):
        indices = np.arange(weight.size).reshape(weight.shape).squeeze()
        for cut, recipe, cost in _cuts(indices, name):
            uses = sum(1 << (first_bit + index) for index in cut.ravel().tolist())
            values = np.asarray(weight.ravel()[cut]).squeeze()
            yield _WeightPiece(values, recipe, uses, cost, name, place / len(weights))
        first_bit += weight.size


def _cuts(indices: Array, name: str) -> Iterator[tuple[Array, str, float]]:
    """Parts of one weight's indices, each with its recipe and its cost."""
    yield indices, name, 0.0
    cost_of_halving = 1.0 if indices.ndim > 1 else 0.0
    for axis, size in enumerate(indices.shape):
        if size % 2 == 0:
            for number, half in enumerate(np.split(indices, 2, axis)):
                yield half, f"half {number} of {name} along {axis}", cost_of_halving
    if indices.ndim > 2:
        for number, part in enumerate(indices):
            yield part, f"{name}[{number}]", 0.1 * number


def _joined(
    values: Array, how: str, first: _WeightPiece, second: _WeightPiece, cost: float
) -> _WeightPiece:
    return replace(
        first,
        values=values,
        recipe=f"({first.recipe}) {how} ({second.recipe})",
        uses=first.uses | second.uses,
        cost=cost + first.cost + second.cost,
    )


def _products(pieces: list[_WeightPiece]) -> Iterator[_WeightPiece]:
    """A vector folded into a matrix, as where scores are taken straight from the inputs."""
    vectors = [piece for piece in pieces if piece.values.ndim == 1]
    matrices = [piece for piece in pieces if piece.values.ndim == 2 and not piece.cost]
    for vector, matrix in product(vectors, matrices):
        if vector.uses & matrix.uses:
            continue
        for how, factor in (("times", matrix.values), ("times transposed", matrix.values.T)):
            if len(factor) == vector.values.size:
                yield _joined(vector.values @ factor, how, vector, matrix, cost=3)


def _stacked(pieces: list[_WeightPiece], size: int) -> Iterator[_WeightPiece]:
    """Two pieces in one fused parameter."""
    halves = [piece for piece in pieces if 2 * piece.values.size == size]
    for first, second in product(halves, repeat=2):
        # One matrix may fill both projections. One vector twice would be a second head.
        is_one_vector_twice = first.values.ndim <= 1 and first.uses == second.uses
        if first.values.shape == second.values.shape and not is_one_vector_twice:
            yield _joined(np.stack([first.values, second.values]), "above", first, second, cost=0.1)


def _options(sides: Sides, name: str, pieces: list[_WeightPiece]) -> list[_WeightPiece]:
    """What one parameter may hold. Names, order and roles only decide the cost."""
    shape = sides.shapes[name]
    size = prod(shape)
    squeezed_shape = tuple(length for length in shape if length != 1)
    position = list(sides.shapes).index(name) / len(sides.shapes)

    options = []
    for piece in [*pieces, *_stacked(pieces, size)]:
        if piece.values.size != size:
            continue
        cost = piece.cost + 0.3 * abs(position - piece.position)
        if piece.origin != name:
            cost += 0.2
        if not sides.have_one_role(name, piece.origin):
            cost += 3
        for axes in permutations(range(piece.values.ndim)):
            turned = piece.values.transpose(axes)
            reshaping = 0 if turned.shape == squeezed_shape else 0.5
            recipe = f"{piece.recipe}, axes {axes}"
            options.append(
                _WeightPiece(turned.reshape(shape), recipe, piece.uses, cost + reshaping)
            )

    is_bias = name in sides.biases
    # A bias that the solution lacks is zero. A matrix never is, or it could hide an extra term.
    if is_vector(shape) and size <= MAX_NUMBERS:
        options.append(_WeightPiece(np.zeros(shape, np.float32), "0", cost=0.4 if is_bias else 1))
    if size == 1 or not options:
        options.append(_WeightPiece(np.empty(0), _AS_BUILT, cost=0.5 if is_bias else 0.1))
    return options


def _ranked(options: list[_WeightPiece], preferred: str | None) -> list[_WeightPiece]:
    """Distinct options, likeliest first."""
    options = [replace(each, cost=-1) if each.recipe == preferred else each for each in options]
    distinct: dict[tuple[int, bytes], _WeightPiece] = {}
    for piece in sorted(options, key=lambda piece: piece.cost):
        distinct.setdefault((piece.uses, piece.values.astype(float).tobytes()), piece)
    return list(distinct.values())[:_MAX_OPTIONS]


def _cheapest_first(options: list[list[_WeightPiece]]) -> Iterator[list[_WeightPiece]]:
    """Every way to take one of each parameter's ranked options, by rising total cost."""
    # Ranks are raised from left to right only, so that each combination is reached once.
    waiting = [(0.0, (0,) * len(options), 0)]
    while waiting:
        cost, ranks, last_raised = heapq.heappop(waiting)
        yield [each[rank] for each, rank in zip(options, ranks, strict=True)]
        for place in range(last_raised, len(options)):
            rank = ranks[place]
            if rank + 1 < len(options[place]):
                extra = options[place][rank + 1].cost - options[place][rank].cost
                raised = (*ranks[:place], rank + 1, *ranks[place + 1 :])
                heapq.heappush(waiting, (cost + extra, raised, place))
