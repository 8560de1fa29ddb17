"""Puts into words where two outputs that should agree differ most, and shows both there."""

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.difference import worst_place
from gnncheck.properties.engine.findings import Comparison, Finding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Part, rows
from gnncheck.reports.wording import show

_SHOWN_COLUMNS = 5
_FEWEST_DIGITS, _MOST_DIGITS = 4, 15


def describe_finding(
    finding: Finding, law: Law, model: Model, of_graph: str
) -> tuple[str, dict[str, str]]:
    """A message, and the text of each side under the law's label for it.

    For example, ``output at node 2`` and ``{"alone": "[1, 0]", "in a batch": "[1.5, 0]"}``.
    ``of_graph`` is added to the message, to say which graph of a batch is meant.
    """
    if not isinstance(finding, Comparison):
        return finding.message, {}
    message, texts = _describe_comparison(finding, model, of_graph)
    labels = law.labels[::-1] if finding.is_reversed else law.labels
    return message, dict(zip(labels, texts, strict=True))


def _describe_comparison(
    comparison: Comparison, model: Model, of_graph: str
) -> tuple[str, list[str]]:
    assert not isinstance(comparison.expected, Exception)
    if isinstance(comparison.actual, Exception):
        return f"the call{of_graph}", ["it ran", str(comparison.actual)]

    path, row, column = worst_place(comparison, model)
    expected = comparison.expected[path]
    actual = comparison.actual.get(path)
    if row is None or actual is None:  # They differ in shape, so no entry is the worst.
        return path + of_graph, [_describe_shape(expected), _describe_shape(actual)]

    message = f"{path}{_describe_row(expected, row)}{of_graph}"
    # The columns that are shown must reach the one that differs most.
    first_column = max(column + 1 - _SHOWN_COLUMNS, 0)
    if first_column:
        message += f", from column {first_column}"

    expected_row, actual_row = rows(expected)[row], rows(actual)[row]  # Each is [columns].
    digits = _digits_to_tell_apart(expected_row[column], actual_row[column])
    shown = [expected_row[first_column:], actual_row[first_column:]]
    return message, [show(values, digits, _SHOWN_COLUMNS) for values in shown]


def _describe_shape(part: Part | None) -> str:
    return "missing" if part is None else f"shape {list(part.values.shape)}"


def _describe_row(part: Part, row: int) -> str:
    if part.level in (Level.GRAPH, Level.BATCH, Level.UNKNOWN):
        return ""
    if part.level == Level.PAIR:  # The rows are those of [nodes, nodes], flattened.
        num_nodes = len(part.values)
        return f" at pair {divmod(row, num_nodes)}"
    if part.level == Level.POOLED:
        return f" at sorted row {row}"
    return f" at {part.level} {row}"


def _digits_to_tell_apart(expected: float, actual: float) -> int:
    """The significant digits that the two numbers share, and about two more."""
    relative_gap = np.abs(actual - expected) / max(abs(expected), 1e-300)
    if not np.isfinite(relative_gap):
        return _FEWEST_DIGITS
    shared_digits = -np.log10(relative_gap)
    return int(np.clip(shared_digits + 2, _FEWEST_DIGITS, _MOST_DIGITS))
