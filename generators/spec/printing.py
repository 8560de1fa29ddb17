"""Shows a spec, the description of a model's inputs and outputs, to the user.

``spec_as_code`` gives Python to edit and paste, with a line for each array and the reason for each
guess. ``part_in_words`` gives the few words that a report says of one argument.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from gnncheck.generators.notation import as_code, name_in_code, settings_of
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import (
    Attribute,
    Columns,
    Constant,
    Given,
    PerGraph,
    PygData,
    Record,
    children,
)

_INDENT = "    "


def part_in_words(part: Any) -> str:
    """A few words for the report's "called with" line."""
    if isinstance(part, Field):
        return part.describe()
    if isinstance(part, Attribute):
        return f"data.{part.name}"
    if isinstance(part, PygData):
        names = ", ".join(step.lstrip(".") for step, _ in children(part))
        return f"{'Batch' if part.batched else 'Data'} with {names}"
    if isinstance(part, PerGraph):
        return f"list of {part_in_words(part.item)}"
    if isinstance(part, Constant | Given):
        return "as given"
    items = [f"{step.strip('.[]<>')}: {part_in_words(item)}" for step, item in children(part)]
    return "{" + ", ".join(items) + "}"


def spec_as_code(spec: Any) -> str:
    """A call that builds the spec, over several lines."""
    items = [(f"{field.name}=", value) for field, value in settings_of(spec)]
    opening = f"{name_in_code(type(spec))}("
    if spec.doubt:
        opening += _as_comment(f"In doubt: {spec.doubt}")
    return "\n".join([opening, *_indented(items), ")"])


def _indented(items: list[tuple[str, Any]]) -> Iterator[str]:
    for prefix, part in items:
        for line in _lines(prefix, part):
            yield _INDENT + line


def _lines(prefix: str, part: Any) -> Iterator[str]:
    """A container gets a line for each item. ``prefix`` is the part's keyword or key, if any."""
    # Only fields and constants have a guess. A tuple of numbers stays on one line.
    lists_fields = isinstance(part, list | tuple) and any(hasattr(item, "guess") for item in part)
    if isinstance(part, Record | PerGraph | Columns):
        (_, contents), *keywords = settings_of(part)
        items = [("", contents)]
        items += [(f"{field.name}=", value) for field, value in keywords]
        opening, closing = f"{name_in_code(type(part))}(", ")"
    elif isinstance(part, Mapping) and part:
        items = [(f"{key!r}: ", item) for key, item in part.items()]
        opening, closing = "{", "}"
    elif lists_fields:
        items = [("", item) for item in part]
        opening, closing = ("[", "]") if isinstance(part, list) else ("(", ")")
    else:
        yield f"{prefix}{as_code(part)},{_comment(part)}"
        return
    yield prefix + opening
    yield from _indented(items)
    yield f"{closing},"


def _comment(part: Any) -> str:
    guess = getattr(part, "guess", None)
    if guess is None:
        return ""
    return _as_comment(f"In doubt: {guess.doubt}" if guess.doubt else guess.reason)


def _as_comment(text: str) -> str:
    return "  # " + " ".join(text.split())
