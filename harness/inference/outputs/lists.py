"""Recognises an output that is a list with one item for each graph of the call.

On two graphs, such a model returns the paths ``output[0]`` and ``output[1]``. A spec describes all
the items at once, by the *pattern* ``output[*]``.
"""

import re
from collections.abc import Sequence

from gnncheck.inference.trials import TrialCall


def list_pattern(path: str, calls: Sequence[TrialCall]) -> str | None:
    """The pattern of the list that this path is the first item of, or None if there is no list."""
    if all(len(call.graphs) <= 1 for call in calls):  # Only a batch can show that a list grows.
        return None
    for index in re.finditer(r"\[0\]", path):
        pattern = f"{path[: index.start()]}[*]{path[index.end() :]}"
        if all(_has_an_item_for_each_graph(pattern, call) for call in calls):
            return pattern
    return None


def items_as_calls(pattern: str, calls: Sequence[TrialCall]) -> list[TrialCall]:
    """Each item of the list, as if a call on that item's graph alone had returned it."""
    return [
        TrialCall([graph], {pattern: call.arrays[_path_of_item(pattern, number)]})
        for call in calls
        for number, graph in enumerate(call.graphs)
    ]


def _has_an_item_for_each_graph(pattern: str, call: TrialCall) -> bool:
    count = len(call.graphs)
    last, past_the_last = _path_of_item(pattern, count - 1), _path_of_item(pattern, count)
    return last in call.arrays and past_the_last not in call.arrays


def _path_of_item(pattern: str, number: int) -> str:
    return pattern.replace("[*]", f"[{number}]")
