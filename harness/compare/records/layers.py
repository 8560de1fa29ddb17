"""Finds the layer in which a model starts to differ from its record.

A *record* is a file of what an earlier version of the model computed. It includes a summary of what
each submodule, or *layer*, was given and what it returned. A layer that is given the recorded input
and returns something else is where the difference starts.

Layers are named by their dotted paths, so ``conv1.lin`` lies inside ``conv1``.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class LayerCall(NamedTuple):
    """One call of a layer of the present model.

    Attributes:
        input_agrees: some recorded layer, of any name, was given the same input.
        output_agrees: some recorded layer, of any name, returned the same output.
    """

    name: str
    input_agrees: bool
    output_agrees: bool


class Origin(NamedTuple):
    """Where a difference starts.

    Attributes:
        layer: the layer whose own code makes the difference, or None for the top-level model.
        first_wrong_input: a layer inside that one which is already given a wrong input, if any.
            The difference then arises before that inner layer is called.
    """

    layer: str | None = None
    first_wrong_input: str | None = None


def first_difference(calls: Sequence[LayerCall], recorded_names: Collection[str]) -> Origin:
    """Start at the first wrong output, and go outwards to a layer whose input was still right.

    ``calls`` are in the order in which they returned.
    """
    first = _first_wrong_output(calls, recorded_names)
    if first is None:
        return Origin()
    # An inner call returns first, so the calls that enclose it come later, the innermost first.
    enclosing: dict[str, LayerCall] = {}
    for call in calls[calls.index(first) + 1 :]:
        if _is_inside(first.name, call.name):
            enclosing.setdefault(call.name, call)

    with_wrong_input = None
    for call in (first, *enclosing.values()):
        if call.input_agrees:
            return Origin(call.name, with_wrong_input)
        with_wrong_input = call.name
    return Origin(None, with_wrong_input)


def _first_wrong_output(
    calls: Sequence[LayerCall], recorded_names: Collection[str]
) -> LayerCall | None:
    """The first call whose output should be in the record, and is not."""
    names = {call.name for call in calls}
    right_layers = names - {call.name for call in calls if not call.output_agrees}
    some_were_renamed = not names.issuperset(recorded_names)
    for call in calls:
        if call.output_agrees:
            continue
        # Inside a layer whose output is still right, the work has only been reordered.
        if any(_is_inside(call.name, outer) for outer in right_layers):
            continue
        if call.name in recorded_names:
            return call
        # A layer with a new name may be a new helper, whose output was never recorded. But if some
        # recorded names are gone, a top-level layer is probably one of those under its new name.
        is_top_level = not any(_is_inside(call.name, outer) for outer in names)
        if some_were_renamed and is_top_level:
            return call
    return None


def _is_inside(name: str, outer: str) -> bool:
    return name.startswith(f"{outer}.")
