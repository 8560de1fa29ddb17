"""Writes a rearrangement of entries as torch code: slices, transposes, reshapes and cats.

Each function takes an array in the shape of the wanted tensor, which says where each entry comes
from. ``sources`` count through all the flat weights, and ``places`` through one weight. The places
[[0, 2], [1, 3]] in a weight ``w`` of shape [2, 2] are written as ``state['w'].T``.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import Weight, starts_of
from gnncheck.reference.graphs.graph import Array

#: The source of an entry that is zero.
NOWHERE = -1
#: More pieces than this in one ``cat`` are a sign that the cut is along the wrong axis.
_MOST_PIECES = 64
#: So many read better than a list of indices.
_FEW_CUTS = 3


class _Step(NamedTuple):
    """One axis of a strided view."""

    size: int
    stride: int


class ExpressionWriter:
    """Writes code that reads the ``weights`` from a dict called ``state``."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        self._weights = weights
        self._starts = starts_of(weights)

    def write(self, sources: Array, factors: Array) -> str:
        """Code for the array that holds ``factors`` times these places of the flat weights."""
        owners = np.searchsorted(self._starts, sources, "right") - 1
        is_zero = sources == NOWHERE
        if is_zero.all():
            return f"torch.zeros({tuple(sources.shape)})"
        labels = np.stack([owners, np.where(is_zero, 0, factors)], axis=-1)  # [..., 2]
        if (labels != labels.reshape(-1, 2)[0]).any():
            return self._of_several_weights(sources, factors, labels)

        owner = int(owners.flat[0])
        weight, places = self._weights[owner], sources - self._starts[owner]
        whole = f"state[{weight.name!r}]"
        factor = float(factors.flat[0])
        if code := _as_view(whole, weight.shape, places):
            return _times(factor, code)
        lookup, cut = _as_lookup(whole, weight.shape, places), _even_runs(places)
        if cut is not None and (lookup is None or len(cut[1]) <= _FEW_CUTS):
            return self._joined(sources, factors, *cut)
        if lookup is None:  # The last resort is an index for each entry.
            listed = f"{whole}.flatten()[{places.ravel().tolist()}]"
            lookup = _reshaped(listed, (places.size,), places.shape)
        return _times(factor, lookup)

    def _of_several_weights(self, sources: Array, factors: Array, labels: Array) -> str:
        """Cuts along the axis on which the ``labels``, of weight and factor, change least often."""
        cuts = []
        for axis in range(sources.ndim):
            rows = np.moveaxis(labels, axis, 0).reshape(sources.shape[axis], -1)
            changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
            if len(changes):
                cuts.append((axis, changes.tolist(), _period(rows)))
        axis, cut_at, period = min(cuts, key=lambda cut: len(cut[1]))
        size = sources.shape[axis]
        if period < size:  # Such as the queries, keys and values of one head after another.
            shape = (*sources.shape[:axis], size // period, period, *sources.shape[axis + 1 :])
            code = self.write(sources.reshape(shape), factors.reshape(shape))
            return f"{code}.flatten({axis}, {axis + 1})"
        return self._joined(sources, factors, axis, cut_at)

    def _joined(self, sources: Array, factors: Array, axis: int, cuts: list[int]) -> str:
        """Code that joins the pieces between these cuts: ``stack`` if each is one row or column."""
        pieces = zip(np.split(sources, cuts, axis), np.split(factors, cuts, axis), strict=True)
        if len(cuts) + 1 == sources.shape[axis] and sources.ndim > 1:
            function = "stack"
            codes = [self.write(s.squeeze(axis), f.squeeze(axis)) for s, f in pieces]
        else:
            function = "cat"
            codes = [self.write(s, f) for s, f in pieces]
        return f"torch.{function}([{', '.join(codes)}]{f', dim={axis}' if axis else ''})"


def _times(factor: float, code: str) -> str:
    if factor == 1:
        return code
    if factor == -1:
        return f"-{code}"
    if abs(factor) < 1:
        return f"{code} / {1 / factor:.15g}"
    return f"{code} * {factor:.15g}"


def _period(rows: Array) -> int:
    """After how many rows they repeat, which is all of them if they do not."""
    count = len(rows)
    for period in range(2, count // 2 + 1):
        could_repeat = count % period == 0 and np.array_equal(rows[period], rows[0])
        if could_repeat and np.array_equal(rows[period:], rows[:-period]):
            return period
    return count


def _steps(places: Array) -> list[_Step] | None:
    """The strided view that visits these places in order, outermost axis first, if there is one."""
    steps: list[_Step] = []
    remaining = places.ravel()
    while len(remaining) > 1:
        differences = np.diff(remaining)
        breaks = np.flatnonzero(differences != differences[0])
        size = int(breaks[0]) + 1 if len(breaks) else len(remaining)
        if differences[0] <= 0 or len(remaining) % size:
            return None
        if (np.diff(remaining.reshape(-1, size)) != differences[0]).any():
            return None
        steps.insert(0, _Step(size, int(differences[0])))
        remaining = remaining[::size]
    return steps


def _shape_from_strides(size: int, places: Array) -> tuple[int, ...] | None:
    """A shape for ``size`` entries that has an axis for each stride of the places, if any has.

    The places [0, 3, 6, 9] among 12 entries give (4, 3), of which they are the first column.
    """
    steps = _steps(places)
    if steps is None:
        return None
    strides = sorted({size, *(step.stride for step in steps), 1}, reverse=True)
    if any(outer % inner for outer, inner in pairwise(strides)):
        return None
    return tuple(outer // inner for outer, inner in pairwise(strides))


def _as_view(code: str, shape: tuple[int, ...], places: Array) -> str | None:
    """Code for the places as a box of the weight, with its axes split and reordered. Else None.

    ``code`` and ``shape`` are those of the whole weight.
    """
    box = _as_box(code, shape, places)
    if box is None and (view := _shape_from_strides(prod(shape), places)) is not None:
        box = _as_box(_reshaped(code, shape, view), view, places)
    if box is None:
        return None
    code, shape, places = box
    if (steps := _steps(places)) is None:
        return None

    by_stride = sorted(steps, key=lambda step: -step.stride)
    order = [by_stride.index(step) for step in steps]
    if len(order) > 1:
        code = _reshaped(code, shape, tuple(step.size for step in by_stride))
        code += ".T" if len(order) == 2 else f".permute({', '.join(map(str, order))})"
        shape = tuple(step.size for step in steps)
    return _reshaped(code, shape, places.shape)


def _as_box(
    code: str, shape: tuple[int, ...], places: Array
) -> tuple[str, tuple[int, ...], Array] | None:
    """If the places fill a box: code for it, its shape, and the places inside it."""
    if places.size == prod(shape):
        return code, shape, places
    coordinates = np.unravel_index(places, shape)
    lows = [int(each.min()) for each in coordinates]
    sizes = [int(each.max()) + 1 - low for each, low in zip(coordinates, lows, strict=True)]
    if prod(sizes) != places.size:
        return None
    inside = [each - low for each, low in zip(coordinates, lows, strict=True)]

    slices, kept = [], []
    for low, size, whole in zip(lows, sizes, shape, strict=True):
        if size == 1 and tuple(sizes) != places.shape:
            slices.append(str(low))
            continue
        kept.append(size)
        slices.append(f"{low or ''}:{low + size if low + size < whole else ''}")
    while slices[-1] == ":":
        slices.pop()
    within = np.asarray(np.ravel_multi_index(inside, sizes))
    return f"{code}[{', '.join(slices)}]", tuple(kept), within


def _reshaped(code: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if shape == wanted:
        return code
    return f"{code}.reshape({', '.join(map(str, wanted)) or '()'})"


def _even_runs(places: Array) -> tuple[int, list[int]] | None:
    """An axis and cuts along it, into the fewest runs in which the places step evenly."""
    candidates = []
    for axis, size in enumerate(places.shape):
        line = np.moveaxis(places, axis, -1).reshape(-1, size)[0]
        differences = np.diff(line)
        if size < 2:
            continue
        values, counts = np.unique(differences, return_counts=True)
        counts[values <= 0] = 0
        usual = values[np.argmax(counts)]
        cuts = np.flatnonzero((differences != usual) | (differences <= 0)) + 1
        has_long_runs = size <= 4 or 2 * len(cuts) < size
        if 0 < len(cuts) < _MOST_PIECES and has_long_runs:
            candidates.append((axis, cuts.tolist()))
    return min(candidates, key=lambda cut: len(cut[1]), default=None)


def _as_lookup(code: str, shape: tuple[int, ...], places: Array) -> str | None:
    """Code for the places as a view whose rows or columns a list of indices picks. Else None."""
    first = places.flat[0]
    sorted_back, lookups = places, ""
    for axis, size in enumerate(places.shape):
        line = np.moveaxis(places, axis, -1).reshape(-1, size)[0] - first
        order = np.argsort(line)
        if (order != np.arange(size)).any():
            sorted_back = np.take(sorted_back, order, axis)
            lookups += f"[{':, ' * axis}{np.argsort(order).tolist()}]"
    view = _as_view(code, shape, sorted_back)
    return None if view is None else view + lookups


def literal(values: Array, dtype: str = "") -> str:
    """Code for an array, with no repeats along an axis on which it is constant."""
    shape, keyword = tuple(values.shape), f", dtype=torch.{dtype}" if dtype else ""
    if not values.size:
        return f"torch.zeros({shape}{keyword})"
    if (values == values.flat[0]).all():
        return f"torch.full({shape}, {_numbers(values.flat[0].item())}{keyword})"
    for axis in range(values.ndim):
        first = np.take(values, [0], axis)
        if (values == first).all():
            values = first
    code = f"torch.tensor({_numbers(values.tolist())}{keyword})"
    return code if values.shape == shape else f"{code}.expand({shape})"


def _numbers(values: object) -> str:
    return repr(values).replace("inf", "torch.inf").replace("nan", "torch.nan")
