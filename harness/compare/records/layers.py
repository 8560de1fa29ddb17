"""Places a difference from a record, by what each layer was given and what it returned."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class LayerCall(NamedTuple):
    """One call of a submodule, and whether any recorded one took or returned what it does."""

    name: str
    input_agrees: bool
    output_agrees: bool


class Place(NamedTuple):
    """Where a difference starts.

    Attributes:
        layer: None for the model's own code.
        before: the part of that layer whose input already differs, if any.
    """

    layer: str | None = None
    before: str | None = None


def first_difference(calls: Sequence[LayerCall], recorded: Collection[str]) -> Place:
    """The innermost layer that is given the right input, and in which an output first differs."""
    first = _first_wrong_output(calls, recorded)
    if first is None:
        return Place()
    # Inner calls return first, so the calls around this one come after it, the innermost first.
    place = calls.index(first)
    around: dict[str, LayerCall] = {}
    for call in calls[place + 1 :]:
        if _is_inside(first.name, call.name):
            around.setdefault(call.name, call)

    before = None
    for call in (first, *around.values()):
        if call.input_agrees:
            return Place(call.name, before)
        before = call.name
    return Place(None, before)


def _first_wrong_output(calls: Sequence[LayerCall], recorded: Collection[str]) -> LayerCall | None:
    """The first call whose output should be in the record, and is not.

    A layer inside one that still agrees is passed over: its work has only been reordered.
    """
    ran = {call.name for call in calls}
    right = ran - {call.name for call in calls if not call.output_agrees}
    were_renamed = not ran.issuperset(recorded)
    for call in calls:
        is_excused = any(_is_inside(call.name, outer) for outer in right)
        is_outermost = not any(_is_inside(call.name, outer) for outer in ran)
        # A new part of a layer need have no recorded twin.
        should_have_twin = call.name in recorded or (were_renamed and is_outermost)
        if not call.output_agrees and should_have_twin and not is_excused:
            return call
    return None


def _is_inside(name: str, outer: str) -> bool:
    return name.startswith(f"{outer}.")
