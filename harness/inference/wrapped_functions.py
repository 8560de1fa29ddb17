"""Finds the function that the user wrote, inside the wrappers of a library such as Flax.

Flax's ``module.apply(variables, *args)`` hands ``args`` on to the user's
``module.__call__(x, adj)``. The names ``x`` and ``adj`` help to tell what each argument holds, and
the signature of ``apply`` does not show them.
"""

import inspect
from functools import partial
from typing import Any

from gnncheck.installed import INSTALLED

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def function_and_parameters(model: Any) -> tuple[Any, list[inspect.Parameter]]:
    """The function that the user wrote, and the parameters that a call of the model has.

    For the ``module.apply`` above, those are ``__call__``, and ``variables, x, adj``.
    """
    function = _unwrapped(model)
    try:
        declared = list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):
        return function, []
    takes_args = any(each.kind is each.VAR_POSITIONAL for each in declared)
    if not takes_args:
        return function, [each for each in declared if each.kind is not each.VAR_KEYWORD]

    before_args = [each for each in declared if each.kind in _POSITIONAL]
    module = _module_behind(function)
    if module is None:
        return function, before_args
    users_function, parameters_in_args = function_and_parameters(module)
    taken = {each.name for each in before_args}
    return users_function, before_args + [
        each for each in parameters_in_args if each.name not in taken
    ]


def _unwrapped(model: Any) -> Any:
    """The function or method inside a partial, a decorator or a callable object."""
    if isinstance(model, partial):
        model = model.func
    model = inspect.unwrap(model, stop=inspect.ismethod)
    model = getattr(model, "_original_fn", model)  # Where Haiku keeps the user's function.
    return model if inspect.isroutine(model) else model.__call__


def _module_behind(method: Any) -> Any:
    """For a library's method, such as Flax's ``module.apply``, the ``module``. Else None."""
    owner, code = getattr(method, "__self__", None), getattr(method, "__code__", None)
    is_from_a_library = code is not None and code.co_filename.startswith(INSTALLED)
    return owner if is_from_a_library and callable(owner) else None
