"""Writes a spec, the description of a model's inputs and outputs, as Python or as JSON data.

A spec is a tree of frozen dataclasses, each a subclass of ``Notated``. Only settings that differ
from their defaults are written. ``Category(3)`` becomes the code ``gnncheck.Category(3)``, or the
plain data ``{"is": "Category", "count": 3}``, which can be read back.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any, ClassVar, get_type_hints

import msgspec

from gnncheck.reference.errors import InputError, did_you_mean

#: The key under which plain data says what it stands for.
_TAG = "is"
#: The key that lists a dict's keys. Tools sort the keys of JSON, and arguments have an order.
_ORDER = "in order"
#: What JSON cannot hold is stored under one of these tags.
_BUILTINS = {"dict": dict, "list": list, "float": float}
#: Settings of these types are checked when they are read.
_CHECKED_TYPES = (bool, int, float, str, int | None, float | None)
#: Metadata for a dataclass field that is saved, though it is neither compared nor printed.
SAVED = {"saved": True}


class Notated:
    """A frozen dataclass that can be part of a spec. Subclassing is all that it takes."""

    #: Every subclass, by the name under which it is saved.
    classes: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        Notated.classes[cls.__name__] = cls

    def __repr__(self) -> str:
        return as_code(self)


def settings_of(
    value: Any, *, saving: bool = False
) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
    """The fields of a dataclass that differ from their defaults, with their values."""
    for field in dataclasses.fields(value):
        default = field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        is_written = field.compare or (saving and field.metadata.get("saved"))
        if is_written and getattr(value, field.name) != default:
            yield field, getattr(value, field.name)


def name_in_code(kind: type) -> str:
    """Built-in parts are written so that ``import gnncheck`` is all that a paste needs."""
    if kind.__module__.startswith("gnncheck."):
        return f"gnncheck.{kind.__name__}"
    return kind.__name__


def as_code(value: Any) -> str:
    """A Python expression, on one line, that builds this value."""
    if isinstance(value, Notated):
        arguments = [
            as_code(item) if _is_positional(field) else f"{field.name}={as_code(item)}"
            for field, item in settings_of(value)
        ]
        return f"{name_in_code(type(value))}({', '.join(arguments)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {as_code(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_code, value))}]"
    if isinstance(value, tuple):
        closing = ",)" if len(value) == 1 else ")"
        return "(" + ", ".join(map(as_code, value)) + closing
    if isinstance(value, float) and not isfinite(value):
        return f"float('{value}')"
    return repr(value)


def _is_positional(field: dataclasses.Field[Any]) -> bool:
    has_default = field.default is not dataclasses.MISSING
    has_factory = field.default_factory is not dataclasses.MISSING
    return not (has_default or has_factory or field.kw_only)


def as_plain(value: Any) -> Any:
    """Data for strict JSON. Its lists stand for tuples, which a spec has many more of."""
    if isinstance(value, Notated):
        settings = {field.name: as_plain(item) for field, item in settings_of(value, saving=True)}
        return {_TAG: type(value).__name__, **settings}
    if isinstance(value, Mapping):
        has_plain_keys = all(isinstance(key, str) and key not in (_TAG, _ORDER) for key in value)
        if not has_plain_keys:
            return {_TAG: "dict", "value": as_plain(tuple(value.items()))}
        items = {key: as_plain(item) for key, item in value.items()}
        if len(items) > 1:
            items[_ORDER] = list(value)
        return items
    if isinstance(value, list):
        return {_TAG: "list", "value": as_plain(tuple(value))}
    if isinstance(value, tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return {_TAG: "float", "value": str(value)}
    return value


def from_plain(stored: Any) -> Any:
    """The inverse of :func:`as_plain`. It builds nothing but the parts of a spec."""
    if isinstance(stored, list):
        return tuple(map(from_plain, stored))
    if not isinstance(stored, Mapping):
        return stored
    settings = {key: from_plain(item) for key, item in stored.items() if key != _TAG}
    if _TAG not in stored:
        order = settings.pop(_ORDER, ())
        listed = {key: settings[key] for key in order if key in settings}
        return listed | settings  # Keys that were added by hand come last.
    name = stored[_TAG]
    if name in _BUILTINS:
        return _BUILTINS[name](settings["value"])
    return _new_part(name, settings)


def _new_part(name: str, settings: dict[str, Any]) -> Any:
    """Build the ``Notated`` class of this name, after checking its simple settings."""
    if name not in Notated.classes:
        raise InputError(f"a spec has no part {name!r}.{did_you_mean(name, Notated.classes)}")
    kind = Notated.classes[name]
    for key, hint in get_type_hints(kind).items():
        if key in settings and hint in _CHECKED_TYPES:
            try:
                msgspec.convert(settings[key], hint)
            except msgspec.ValidationError as error:
                raise InputError(f"the {key} of a {name} is wrong: {error}") from None
    return kind(**settings)
