"""Runs a script on private copies of the user's models, to see whether it fails as it should."""

import traceback
from collections.abc import Mapping
from typing import Any

from gnncheck.properties.engine.clock import before_a_call
from gnncheck.properties.engine.devices import compiling, quietly
from gnncheck.properties.engine.findings import Finding, error_of
from gnncheck.properties.engine.model import ShapeError
from gnncheck.reproduction.bridges import bridge_of, held_variables
from gnncheck.reproduction.preparation import bindings_by_name
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.exported import as_model
from gnncheck.torch_models.torch_model import TorchModel

_FILE_NAME = "<reproduction>"
#: It differs from the check's seed, so that a script cannot depend on that without setting it.
_SEED = 12345


def error_from(script: str, model: TorchModel, given: Mapping[str, Any]) -> BaseException | None:
    """What the script raises. ``given`` has the user's own ``model`` and ``other``."""
    before_a_call()
    bindings = bindings_by_name(model).values()
    is_compiled = any(binding.caller.compilations is not None for binding in bindings)
    with quietly(_SEED, model.caller.device):
        variables = _variables(model, given)
        try:
            with compiling(allowed=is_compiled):
                exec(compile(script, _FILE_NAME, "exec", optimize=0), variables)
        except (Exception, SystemExit) as error:
            return error
    return None


def is_the_failure(error: BaseException, finding: Finding) -> bool:
    """Whether this is the error that the model raised in the check, or else the script's assert."""
    found = error_of(finding)
    if found is not None and not isinstance(found, ShapeError) and found.__cause__ is not None:
        return type(error) is type(found.__cause__)
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return isinstance(error, AssertionError) and innermost.filename == _FILE_NAME


def is_from_last_line(error: BaseException, script: str) -> bool:
    """Whether the script failed on its last line, and not because of a mistake in its own code."""
    if isinstance(error, NameError | ImportError | SyntaxError):
        return False
    frames = traceback.extract_tb(error.__traceback__)
    outermost = next(frame for frame in frames if frame.filename == _FILE_NAME)
    return outermost.end_lineno == len(script.rstrip().split("\n"))


def _variables(model: TorchModel, given: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that a script expects its reader to define, such as ``model``."""
    variables: dict[str, Any] = {
        "__name__": "__reproduction__",
        "call": model.caller.call,
        "weight_map": getattr(model.binding.shared_weights, "weight_map", None),
        "new_model": lambda: model.binding.rebuilt.copy().root,
    }
    for name, binding in bindings_by_name(model).items():
        variables[name] = _private_copy(given[name], binding)
        if (bridge := bridge_of(binding)) is not None:
            variables |= ModelCopy.of(held_variables(bridge)).model
    return variables


def _private_copy(original: Any, binding: Binding) -> Any:
    if binding.caller.compilations is not None:
        # Copies of the template share its compiled code. Any other would be compiled again.
        return binding.template.copy().model
    return ModelCopy.of(as_model(original)).model
