"""Laws about motions in space."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import rng_for
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.value_kinds import Vector
from gnncheck.properties.engine.findings import Comparison, Finding, attempt
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, without
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array, Graph


class _Motion(NamedTuple):
    """p ↦ matrix · p + shift."""

    matrix: Array
    shift: Array

    def move(self, values: Array, axes: Sequence[int]) -> Array:
        for axis in axes:
            moved = np.moveaxis(values, axis, -1) @ self.matrix.T + self.shift
            values = np.moveaxis(moved, -1, axis)
        return values

    def describe(self) -> str:
        if self.shift.any():
            return f"positions shifted by {self.shift.round(2).tolist()}"
        return f"positions multiplied by {self.matrix.round(2).tolist()}"


_Draw = Callable[[int, np.random.Generator], _Motion]
_Response = Callable[[Array, _Motion], Array]


def _orthogonal(determinant: int, size: int, rng: np.random.Generator) -> _Motion:
    matrix = np.linalg.qr(rng.standard_normal((size, size)))[0]
    matrix[:, 0] *= determinant * np.sign(np.linalg.det(matrix))
    return _Motion(matrix, np.zeros(size))


def _mirror(size: int, rng: np.random.Generator) -> _Motion:
    """A flip of one axis, which unlike a general mirror hides no rotation."""
    return _Motion(np.diag(rng.permutation([-1.0] + [1.0] * (size - 1))), np.zeros(size))


def _shift(size: int, rng: np.random.Generator) -> _Motion:
    return _Motion(np.eye(size), 2 * rng.standard_normal(size))


def _moved(model: Model, graph: Graph, motion: _Motion) -> Graph:
    turn = _Motion(motion.matrix, 0 * motion.shift)
    for fields, how in ((model.spec.points, motion), (model.spec.fields_of(Vector), turn)):
        for field in fields:
            values = how.move(graph.arrays(field.rows)[field.name], [-1])
            graph = graph.with_arrays(field.rows, {field.name: values})
    return graph


def _responses(before: Part, after: Part, motion: _Motion) -> Iterator[_Response]:
    """The ways in which an output might follow the positions, starting with not at all."""
    yield lambda values, motion: values
    size, shape = len(motion.shift), before.values.shape
    axes = [
        a for a in range(2 if before.level == Level.PAIR else 1, len(shape)) if shape[a] == size
    ]
    for chosen in [*([axis] for axis in axes), axes]:
        yield partial(lambda chosen, values, motion: motion.move(values, chosen), chosen)
    if len(shape) == 2 and shape[1] > size and after.values.shape == shape:
        # Scalars and vectors side by side: a run of columns moves if that explains it.
        starts = []
        for start in range(shape[1] - size + 1):
            old, new = (part.values[:, start : start + size] for part in (before, after))
            if ROUGHLY.agree(motion.move(old, [1]), new) and not ROUGHLY.agree(old, new):
                starts.append(start)
        yield partial(_move_columns, starts)


def _move_columns(starts: Sequence[int], values: Array, motion: _Motion) -> Array:
    moved = values.copy()
    for start in starts:
        columns = slice(start, start + len(motion.shift))
        moved[:, columns] = motion.move(values[:, columns], [1])
    return moved


def _learn_responses(model: Model, motion: _Motion) -> dict[str, _Response]:
    """Settle on one ordinary graph how each output moves, so that all graphs are held to it."""
    probe = model.traits.probe
    [before], [after] = model([probe]), model([_moved(model, probe, motion)])

    def best(path: str) -> _Response:
        def miss(response: _Response) -> float:
            old, new = before[path].values, after[path].values
            return np.abs(response(old, motion) - new).sum() if old.shape == new.shape else 0.0

        return min(_responses(before[path], after[path], motion), key=miss)

    return {path: best(path) for path in before}


def _motion_law(draw: _Draw, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    size = model.spec.points[0].row_shape[-1]
    # A general motion of the same kind, since one flip leaves two columns of a vector alone.
    general = partial(_orthogonal, -1) if draw is _mirror else draw
    responses = _learn_responses(model, general(size, np.random.default_rng(0)))
    motions = [draw(size, rng_for(graph)) for graph in graphs]
    moved = list(map(partial(_moved, model), graphs, motions))

    def follow(output: Output, motion: _Motion) -> Output:
        return {
            path: Part(level, responses[path](values, motion))
            # Sorted columns and unknown rows cannot be moved as vectors.
            for path, (level, values) in without(output, (Level.UNKNOWN, Level.POOLED)).items()
        }

    # One number for the whole call would mix the graphs' motions, so these laws take one graph.
    before, after = model(graphs), attempt(lambda: model(moved), len(graphs))
    return [
        Comparison(follow(old, motion), new, motion.describe)
        for old, new, motion in zip(before, after, motions, strict=True)
    ]


def _needs_points(model: Model) -> str | None:
    if not model.spec.points:
        return "no input is known to hold coordinates: name it with positions="
    return None


def _about_space(name: str, draw: _Draw, cause: str) -> Law:
    return Law(
        name=name,
        statement=f"Under a {name}, each output stays as it is or moves with the positions.",
        check=partial(_motion_law, draw),
        cause=cause,
        labels=("expected", "after the move"),
        draws=Draws.ONE,
        needs=(_needs_points,),
        default=False,
    )


ROTATION = _about_space(
    "rotation", partial(_orthogonal, 1), "coordinates fed to a layer or activation one by one"
)
REFLECTION = _about_space("reflection", _mirror, "a cross product, or a signed angle")
TRANSLATION = _about_space("translation", _shift, "positions used in place of their differences")
