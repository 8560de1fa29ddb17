"""Turns gnncheck's options into a command's flags, and the typed flags back into settings.

*Settings* are options as plain data, in the form that they have in pyproject.toml. So the words
``--domain directed min_nodes=2`` become ``{"domain": {"directed": True, "min_nodes": 2}}``.
"""

import ast
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_origin

from cyclopts import Parameter

from gnncheck.options import Function, TargetOptions, flag_of, options_in, spell_out_keywords
from gnncheck.reference.errors import InputError


def with_flags(*names: str) -> Callable[[Function], Function]:
    """Give a command's ``**flags`` a flag for each of these options, unless it is Python-only."""

    def add_flags(command: Function) -> Function:
        hints: dict[str, Any] = {}
        for name in names:
            option = options_in(TargetOptions)[name]
            # `written` is the option's type in pyproject.toml, or None if it is for Python only.
            if option.written is not None:
                flag = Parameter(name=flag_of(name), help=option.help)
                hints[name] = Annotated[_type_of_words(option.written) | None, flag]
        # Cyclopts reads both the annotations and the signature.
        command.__annotations__.update(hints)
        spell_out_keywords(command, hints)
        return command

    return add_flags


def _type_of_words(written: Any) -> Any:
    """The type that a flag's words are parsed as, for an option of this type in pyproject.toml."""
    if get_origin(written) in (dict, list):
        return list[str]
    if written == str | bool:  # The value false has a flag of its own, such as --no-store.
        return str
    return written


def as_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as they would be written in pyproject.toml."""
    return {name: _as_setting(name, words) for name, words in flags.items() if words is not None}


def _as_setting(name: str, words: Any) -> Any:
    written = options_in(TargetOptions)[name].written
    if written == dict[str, str]:
        return dict(_name_and_text(flag_of(name), word) for word in words)
    if written == dict[str, Any]:
        return dict(_name_and_literal(word) for word in words)
    if written == list[str]:
        return [item for word in words for item in _split_at_commas(word)]
    return words


def _split_at_commas(word: str) -> list[str]:
    if ":" in word:  # It names an object, as in laws.py:within(1,2), and the commas are its own.
        return [word]
    return [item for item in word.split(",") if item]


def _name_and_text(flag: str, word: str) -> tuple[str, str]:
    name, equals, text = word.partition("=")
    if not equals:
        raise InputError(f"{flag} takes NAME=VALUE, got {word!r}")
    return name, text


def _name_and_literal(word: str) -> tuple[str, Any]:
    """Read NAME=VALUE. ``directed`` alone is true, and ``feature_range=0,1`` is a list."""
    name, _, text = word.partition("=")
    name = name.replace("-", "_")
    if not text:
        return name, True
    try:
        value = ast.literal_eval(text.capitalize())  # So that true and false are read too.
    except (ValueError, SyntaxError):
        return name, text
    if isinstance(value, tuple):
        return name, list(value)
    return name, value
