"""Narrows a mistake down to the lines between the last right values and the result.

``gnncheck.compare`` does this for torch's operations, with both models in one process. Here the
student's code runs in another process and may be plain Python, so the values of its variables are
compared. A line is *shared* if some variable of the solution has its values, on each of a few
cases.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gnncheck.grading.running.variables import assigned_values
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import without_extreme_features
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import message_text

#: The variables are compared on this many cases.
_CASES_WATCHED = 3
#: Pointing at more lines than this would not help the student.
_MOST_LINES = 4


class _Line(NamedTuple):
    """One assignment in one call, as ``assigned_values`` gives it."""

    variable: str
    reads: Sequence[str]
    place: str
    code: str
    values: Sequence[Array]


class Suspect(NamedTuple):
    """A line that the result depends on, and whose values the solution never has."""

    place: str
    code: str


def where_it_parts(suspects: Sequence[Suspect]) -> str | None:
    """A sentence that sends the student to these lines, if they are few."""
    if not 0 < len(suspects) <= _MOST_LINES:
        return None
    lines = "; ".join(f"{place}: `{code}`" for place, code in suspects)
    return message_text(f"its values part from the solution's in {lines}")


def suspect_lines(attempt: Attempt) -> list[Suspect]:
    """The lines that lead from shared values to the result. There are none if none is shared."""
    cases = sorted(without_extreme_features(attempt.wrong), key=lambda case: case.size)
    calls, solution_calls = [], []  # For each case watched, the lines by their places.
    larger_cases = cases[len(cases) // 3 :]  # On tiny graphs, values often agree by chance.
    for case in larger_cases[:_CASES_WATCHED]:
        calls.append(_lines(attempt.work.examine(case, assigned_values).value))
        solution_calls.append(_lines(attempt.key.expected.examine(case, assigned_values).value))
    if len(calls) < _CASES_WATCHED or not all(calls) or not all(solution_calls):
        return []

    shared, suspects = [], []
    lines = list(calls[0].values())
    needed = {lines[-1].variable}
    for line in reversed(lines):  # From the result back to the values that it came from.
        if line.variable not in needed:
            continue
        needed.remove(line.variable)
        values = [call[line.place].values if line.place in call else [] for call in calls]
        is_an_update = line.variable in line.reads  # As in `total += 1`, which may be the mistake.
        if _is_constant(values) and not is_an_update:
            needed.update(line.reads)  # A constant is neither shared nor suspect.
        elif line is not lines[-1] and _is_shared(values, solution_calls):
            shared.append(line)
        else:
            suspects.append(line)
            needed.update(line.reads)

    if not shared:
        return []
    return [Suspect(line.place, line.code) for line in reversed(suspects) if line.code]


def _lines(found: Any) -> dict[str, _Line]:
    lines = [_Line(*each) for each in found or ()]
    return {line.place: line for line in lines}


def _is_constant(values: Sequence[Sequence[Array]]) -> bool:
    """Whether it has the same numbers on every case, as ``total = 0`` does, or none."""
    return len({b"".join(array.tobytes() for array in each) for each in values}) == 1


def _is_shared(values: Sequence[Sequence[Array]], solution_calls: list[dict[str, _Line]]) -> bool:
    """Whether one line of the solution has these values, on each of the cases."""

    def has_them(place: str) -> bool:
        for own, call in zip(values, solution_calls, strict=True):
            wanted = call[place].values if place in call else []
            if not any(ROUGHLY.agree(first, second) for first in wanted for second in own):
                return False
        return True

    return any(map(has_them, solution_calls[0]))
