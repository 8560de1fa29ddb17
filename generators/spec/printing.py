"""Prints a spec as code, with a line for each field and the reason for each guess."""

from collections.abc import Iterator, Mapping
from typing import Any

from gnncheck.generators.notation import as_code, name_in_code, settings_of
from gnncheck.generators.spec.nesting import Columns, PerGraph, Record

_INDENT = "    "


def spec_as_code(spec: Any) -> str:
    lines = [line for f, value in settings_of(spec) for line in _lines(f"{f.name}=", value)]
    return "\n".join([f"{name_in_code(type(spec))}(", *(_INDENT + line for line in lines), ")"])


def _lines(prefix: str, part: Any) -> Iterator[str]:
    if isinstance(part, Record | PerGraph | Columns):
        (_, first), *others = settings_of(part)
        items = [("", first), *((f"{field.name}=", value) for field, value in others)]
        opening, closing = f"{name_in_code(type(part))}(", ")"
    elif isinstance(part, Mapping) and part:
        items, opening, closing = [(f"{key!r}: ", item) for key, item in part.items()], "{", "}"
    elif isinstance(part, list | tuple) and any(hasattr(item, "guess") for item in part):
        items = [("", item) for item in part]
        opening, closing = "[]" if isinstance(part, list) else "()"
    else:
        yield f"{prefix}{as_code(part)},{_comment(part)}"
        return
    yield prefix + opening
    yield from (_INDENT + line for item in items for line in _lines(*item))
    yield f"{closing},"


def _comment(part: Any) -> str:
    guess = getattr(part, "guess", None)
    if guess is None:
        return ""
    text = f"In doubt: {guess.doubt}" if guess.doubt else guess.reason
    return "  # " + " ".join(text.split())
