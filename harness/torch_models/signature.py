"""The function behind a model, its name and its parameters."""

import inspect
from typing import Any

from gnncheck.torch_models.compiled import uncompiled


def forward_of(model: Any) -> Any:
    model = uncompiled(model)
    return getattr(model, "forward", model)


def code_of(model: Any) -> Any:
    """The code object of the model's call, or None if it has none."""
    # A ``Bridge`` to another framework has the user's own function as ``as_written``.
    written = getattr(model, "as_written", None) or forward_of(model)
    return getattr(inspect.unwrap(written), "__code__", None)


def name_of(model: Any) -> str:
    model = uncompiled(model)
    if inspect.ismethod(model):
        return f"{type(model.__self__).__name__}.{model.__name__}"
    model = getattr(model, "_original_fn", model)  # What Haiku transformed.
    return str(getattr(model, "__name__", type(model).__name__))


def parameters(model: Any) -> list[inspect.Parameter]:
    """The named parameters of the model's call. Empty if it shows none."""
    # A wrapper whose forward() takes anything, as a ``Bridge`` does, states a ``signature``.
    declared = getattr(model, "signature", None)
    if isinstance(declared, inspect.Signature):
        return list(declared.parameters.values())
    forward = forward_of(model)
    try:
        found = inspect.signature(forward).parameters.values()
    except (TypeError, ValueError):
        return _scripted_parameters(forward)
    unnamed = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [parameter for parameter in found if parameter.kind not in unnamed]


def _scripted_parameters(forward: Any) -> list[inspect.Parameter]:
    """A scripted module keeps its signature in a schema."""
    schema = getattr(forward, "schema", None)
    if not schema:
        return []
    found = []
    for argument in schema.arguments[1:]:  # The first is `self`.
        default = None if argument.has_default_value() else inspect.Parameter.empty
        kind = inspect.Parameter.KEYWORD_ONLY
        found.append(inspect.Parameter(argument.name, kind, default=default))
    return found
