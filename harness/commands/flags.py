"""Makes a command's flags from the one list of options, and reads them back as settings."""

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_origin

from cyclopts import Parameter

from gnncheck.options import Function, TargetOptions, options_in
from gnncheck.reference.errors import InputError


def with_flags(*names: str) -> Callable[[Function], Function]:
    """Give a command's ``**flags`` a flag for each of these options that can be written down."""

    def add_flags(command: Function) -> Function:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        for name in names:
            option = options_in(TargetOptions)[name]
            if option.written is None:
                continue
            words = list[str] if get_origin(option.written) in (dict, list) else option.written
            words = str if words == str | bool else words
            flag = Parameter(name=f"--{option.flag or name.replace('_', '-')}", help=option.help)
            hint: Any = Annotated[words | None, flag]
            command.__annotations__[name] = hint
            own.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint
                )
            )
        command.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        return command

    return add_flags


def as_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as they would be written in pyproject.toml."""
    settings = {name: value for name, value in flags.items() if value is not None}
    for name, words in settings.items():
        option = options_in(TargetOptions)[name]
        if option.written == dict[str, str]:
            settings[name] = dict(_pair(option.flag or name, word) for word in words)
        elif option.written == dict[str, Any]:
            settings[name] = dict(map(_literal_pair, words))
        elif option.written == list[str]:
            parts = ([word] if ":" in word else word.split(",") for word in words)
            settings[name] = [each for part in parts for each in part if each]
    return settings


def _pair(flag: str, word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not equals:
        raise InputError(f"--{flag} takes NAME=VALUE, got {word!r}")
    return name, value


def _literal_pair(word: str) -> tuple[str, Any]:
    """``directed`` alone is true, and ``feature_range=0,1`` is a list."""
    name, _, text = word.partition("=")
    try:
        value = ast.literal_eval(text.capitalize() or "True")
    except (ValueError, SyntaxError):
        value = text
    return name.replace("-", "_"), list(value) if isinstance(value, tuple) else value
