"""Checks the keys of an assignment's TOML file: their names, their types, and how they combine.

Each ``[tasks.NAME]`` table becomes a ``Task``, whose fields say what the keys mean. The keys are
written in backticks here, as they are in the messages for the teacher.
"""

import difflib
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from gnncheck.grading.assignment.tasks import OUTPUTS, Task
from gnncheck.reference.errors import InputError


class KeyType(NamedTuple):
    """The type that a key's value must have, for Python and for an error message."""

    annotation: Any
    in_words: str


_STRING = KeyType(str, "string")
_INTEGER = KeyType(int, "integer")
_NUMBER = KeyType(int | float, "number")
_BOOLEAN = KeyType(bool, "boolean")
_STRINGS = KeyType(tuple[str, ...], "list of strings")
_TABLE = KeyType(dict[str, Any], "table")
_TABLE_OF_STRINGS = KeyType(dict[str, str], "table of strings")
_TABLE_OF_WEIGHTS = KeyType(
    dict[str, list[float] | dict[str, float]], "table of lists or tables of numbers"
)

#: The keys at the top of the file.
TOP_KEYS = {
    "format": _INTEGER,
    "seed": _INTEGER,
    "title": _STRING,
    "solution": _STRING,
    "tasks": _TABLE,
}
#: The keys of a task that gnncheck marks.
TASK_KEYS = {
    "defines": _STRING,
    "description": _STRING,
    "reference": _STRING,
    "compare": _STRING,
    "cases": _STRING,
    "file": _STRING,
    "data": _STRINGS,
    "choices": _TABLE,
    "shapes": _TABLE,
    "fixed": _TABLE,
    "domain": _TABLE,
    "inputs": _TABLE_OF_STRINGS,
    "hints": _TABLE_OF_STRINGS,
    "directed": _BOOLEAN,
    "self_loops": _BOOLEAN,
    "agreement": _BOOLEAN,
    "skip": _STRINGS,
    "also": _STRINGS,
    "forbid": _STRINGS,
    "require": _STRINGS,
    "random": _BOOLEAN,
    "shares": _TABLE_OF_WEIGHTS,
    "handout": _STRING,
    "show_equation": _BOOLEAN,
    "laws": _STRINGS,
    "points": _NUMBER,
    "nodes": _INTEGER,
}
#: The keys of a task that the teacher marks by hand.
HAND_TASK_KEYS = {key: TASK_KEYS[key] for key in ("points", "description", "defines")}
#: The keys that steer how gnncheck generates calls. They mean nothing if the teacher writes them.
_GENERATING_KEYS = {"shapes", "domain", "directed", "self_loops", "nodes", "skip"}
#: Every combination of the values in `choices` is tried, so there may be only this many.
_MAX_COMBINATIONS = 24
#: The largest value of `nodes`.
_MAX_NODES = 200


def with_checked_types(
    table: Mapping[str, Any], types: Mapping[str, KeyType], where: str
) -> dict[str, Any]:
    """The table with each value converted to its key's type.

    Raises InputError, with ``where`` at the start of the message, for an unknown key or wrong type.
    """
    checked = {}
    for key, value in table.items():
        if key not in types:
            problem = f"{where}: unknown key {key!r}; the keys are {', '.join(types)}"
            if nearest := difflib.get_close_matches(key, types, n=1):
                problem += f". Did you mean {nearest[0]}?"
            raise InputError(problem)
        try:
            checked[key] = msgspec.convert(value, types[key].annotation)
        except msgspec.ValidationError:
            wanted = types[key].in_words
            raise InputError(f"{where}: {key} must be of type {wanted}, got {value!r}") from None
    return checked


def problem_with(task: Task, given_keys: Iterable[str]) -> str | None:
    """Why the task's keys contradict each other or are out of range, or None if they are fine."""
    if not task.defines.isidentifier():
        return f"{task.defines!r} is no Python name: set `defines`"
    if not 0 < task.points < math.inf:
        return "points must be positive"
    # There is no teacher's file if the assignment has no `solution` key.
    has_a_solution = bool(task.teachers_file)
    if task.names_helper_code and not has_a_solution:
        return (
            '`cases`, `also` and a `compare` other than "values" or "partition" need a `solution`'
        )
    if not task.agreement and not task.laws:
        return "`agreement = false` needs `laws` to mark by"
    if not task.agreement and (task.has_own_compare or task.also):
        return "with `agreement = false`, `compare` and `also` would do nothing"
    if task.handout and not has_a_solution:
        return "`handout` needs a `solution`"
    if not task.agreement and (task.random or task.shares):
        return "with `agreement = false`, `random` and `shares` would do nothing"
    generating_keys = sorted(_GENERATING_KEYS.intersection(given_keys))
    if task.cases and generating_keys:
        return f"`cases` gives the arguments, so {', '.join(generating_keys)} would do nothing"
    if task.nodes is not None and not 1 <= task.nodes <= _MAX_NODES:
        return f"nodes must be from 1 to {_MAX_NODES}"
    if not _all_lists(task.choices):
        return "each of `choices` must be a list of values"
    if not _all_lists(task.shapes):
        return "each of `shapes` must be a list of sizes"
    if math.prod(map(len, task.choices.values())) > _MAX_COMBINATIONS:
        return f"`choices` allow over {_MAX_COMBINATIONS} combinations"
    return _problem_with_shares(task)


def _problem_with_shares(task: Task) -> str | None:
    """Why `shares`, which weights the outputs and the values of `choices`, is invalid, or None."""
    for name, shares in task.shares.items():
        numbers = shares.values() if isinstance(shares, dict) else shares
        if not numbers or not all(0 < number < math.inf for number in numbers):
            return f"shares.{name} must hold positive numbers"
        if name == OUTPUTS:
            continue
        if name not in task.choices:
            return f"shares.{name} names none of the task's `choices`, and is not `{OUTPUTS}`"
        if isinstance(shares, dict) or len(shares) != len(task.choices[name]):
            return f"shares.{name} must be a list with a number for each of choices.{name}"
    return None


def _all_lists(table: Mapping[str, Any]) -> bool:
    return all(isinstance(values, list) and values for values in table.values())
