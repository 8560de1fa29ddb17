"""Shows the numbers behind a claim: beside a graph's nodes, in tables, and as bars.

A claim's test is handed a ``Trial``, which collects its figures. The test runs on many cases, but
``trial.explaining`` is true only for the one that is shown. Otherwise the ``show_`` functions do
nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from gnncheck.properties.claims.drawings import Chart, Figure, Series, Table
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.engine.tolerance import OF_CLAIMS
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array, Graph

OUTPUTS_LEGEND = "Beside each node is one number of its output."
#: A longer row of numbers is cut short, since it could not be read from the back of a room.
_MOST_WHOLE_NUMBERS, _MOST_FRACTIONS = 10, 4
#: A larger matrix is shown by its shades alone.
_MOST_NUMBERED_ROWS = 8
_MOST_DIGITS = 6
#: A whole number below this is written in full.
_LONGEST_WHOLE = 1e7
#: A number is rounded to this many decimals before it is written, so that 1e-16 shows as 0.
_WRITTEN_PLACES = 10
#: Two numbers that agree to this many decimals need not be written differently.
_VALUE_PLACES = 9
#: Gaps are rounded to this many decimals, to drop the error that rounding the numbers adds.
_GAP_PLACES = 8
#: The shade of a number that differs.
_DIFFERS = -0.5


def written(value: float, digits: int = 3) -> str:
    """A number for a figure. A whole one is given in full."""
    value = round(float(value), _WRITTEN_PLACES) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    is_short_and_whole = value.is_integer() and abs(value) < _LONGEST_WHOLE
    text = f"{value:.0f}" if is_short_and_whole else f"{value:.{digits}g}"
    return text.replace("-", "−").replace("nan", "NaN")


def yes_or_no(answer: object) -> str:
    return "yes" if answer else "no"


def as_floats(values: Any) -> Array:
    return np.asarray(to_array(values) if isinstance(values, Tensor) else values, dtype=float)


def beside_nodes(*outputs: Any) -> list[list[str]]:
    """For each output, one number of each node's row, to write beside the node.

    It is the first, unless the outputs differ. Then it is that in which they differ most.
    """
    arrays = [as_floats(output).reshape(len(output), -1).round(_VALUE_PLACES) for output in outputs]
    channel = 0
    if all(array.shape == arrays[0].shape for array in arrays):
        gaps = np.ptp(arrays, axis=0).max(axis=0)  # [channels]
        channel = int(gaps.round(_GAP_PLACES).argmax())
    shown = np.concatenate([array[:, channel] for array in arrays])
    texts = iter(_told_apart(shown, fewest_digits=2))
    return [list(islice(texts, len(array))) for array in arrays]


def _told_apart(values: Array, fewest_digits: int) -> list[str]:
    """The numbers, with as many digits as it takes for those that differ to look different."""
    for digits in range(fewest_digits, _MOST_DIGITS + 1):
        texts = [written(value, digits) for value in values]
        if len(set(texts)) == len(set(values.round(_VALUE_PLACES))):
            break
    return texts


def show_at_nodes(trial: Trial, graph: Graph, outputs: Mapping[str, Any]) -> None:
    """The graph once for each named output, with some of that output beside the nodes."""
    if trial.explaining:
        named = zip(outputs, beside_nodes(*outputs.values()), strict=True)
        trial.show(*(Figure(graph, name, values=values) for name, values in named))
        trial.legend = OUTPUTS_LEGEND


def show_compared(
    trial: Trial, caption: str, rows: Mapping[str, Any], columns: Iterable[object] = ()
) -> None:
    """A row of numbers for each name. Those that differ from the first row's are shaded."""
    if not trial.explaining:
        return
    flat = [as_floats(values).ravel() for values in rows.values()]
    are_whole = (flat[0] == flat[0].round()).all()
    width = min(_MOST_WHOLE_NUMBERS if are_whole else _MOST_FRACTIONS, *map(len, flat))
    numbers = np.stack([values[:width] for values in flat])  # [rows, columns]
    rounding = OF_CLAIMS.rounding * abs(numbers[0]).max()
    differs = ~(abs(numbers - numbers[0]) <= rounding)  # NaN differs from everything.

    by_column = [_told_apart(column, fewest_digits=3) for column in numbers.T]
    cells = list(zip(*by_column, strict=True))
    names = [str(column) for column in columns][:width]
    if width < len(flat[0]):
        caption += f", the first {width} of {len(flat[0])}"
    trial.show(
        Table(caption, cells, rows=list(rows), columns=names, shades=(_DIFFERS * differs).tolist())
    )


def matrix_table(caption: str, matrix: Any, columns: Sequence[str] = ()) -> Table:
    """A matrix with a row for each node, shaded by its entries. Zeros are left blank."""
    entries = as_floats(matrix).round(_WRITTEN_PLACES)
    if len(entries) > _MOST_NUMBERED_ROWS:
        return shaded(caption, entries)
    cells = [[written(round(value, 2)) if value else "" for value in row] for row in entries]
    rows = [str(node) for node in range(len(entries))]
    return Table(caption, cells, rows=rows, columns=columns, shades=_shades(entries))


def shaded(caption: str, matrix: Any) -> Table:
    """A matrix in small cells without numbers, to show its pattern."""
    entries = as_floats(matrix)
    return Table(caption, [[""] * len(row) for row in entries], shades=_shades(entries))


def _shades(entries: Array) -> list[list[float]]:
    finite = np.nan_to_num(entries, posinf=0, neginf=0)
    return list((finite / (abs(finite).max() or 1)).tolist())


def show_matrices(trial: Trial, matrices: Mapping[str, Any]) -> None:
    if trial.explaining:
        trial.show(*(matrix_table(caption, matrix) for caption, matrix in matrices.items()))


def show_bars(trial: Trial, caption: str, rows: Mapping[str, Any]) -> None:
    """The named rows of numbers as bars, with their first entries side by side, and so on."""
    if not trial.explaining:
        return
    series = []
    for name, values in rows.items():
        heights = as_floats(values).round(_WRITTEN_PLACES).tolist()
        series.append(Series(name, "bars", range(1, len(heights) + 1), heights))
    trial.show(Chart(caption, series))
