"""The function behind a model, its name and its parameters."""

import inspect
from typing import Any

from gnncheck.backends.compiled import uncompiled


def forward_of(model: Any) -> Any:
    model = uncompiled(model)
    return getattr(model, "forward", model)


def code_of(model: Any) -> Any:
    """The code object of the model's call, or None if it has none."""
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
    if isinstance(declared := getattr(model, "signature", None), inspect.Signature):
        return list(declared.parameters.values())
    try:
        found = inspect.signature(forward_of(model)).parameters.values()
    except (TypeError, ValueError):
        # Scripted modules keep their signature in a schema.
        schema = getattr(forward_of(model), "schema", None)
        return [
            inspect.Parameter(
                a.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if a.has_default_value() else inspect.Parameter.empty,
            )
            for a in (schema.arguments[1:] if schema else [])
        ]
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
