"""Runs a script on private copies of the user's models, to see whether it fails as it should.

The script names the user's model ``model``, and a second one that is compared with it ``other``.
"""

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
    before_a_call()  # Running the script counts against the check's time budget.
    is_compiled = any(map(_runs_compiled, bindings_by_name(model).values()))
    with quietly(seed=_SEED, device=model.caller.device):
        variables = _variables(model, given)
        try:
            code = compile(script, _FILE_NAME, "exec", optimize=0)  # With asserts, even under -O.
            with compiling(allowed=is_compiled):
                exec(code, variables)
        except (Exception, SystemExit) as error:
            return error
    return None


def is_the_failure(error: BaseException, finding: Finding) -> bool:
    """Whether this is the error that the model raised in the check, or else the script's assert."""
    raised_in_check = _raised_by_the_model(finding)
    if raised_in_check is not None:
        return type(error) is type(raised_in_check)
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return isinstance(error, AssertionError) and innermost.filename == _FILE_NAME


def _raised_by_the_model(finding: Finding) -> BaseException | None:
    """The exception that gnncheck wrapped, if any. A ``ShapeError`` is gnncheck's own complaint."""
    wrapper = error_of(finding)
    if wrapper is None or isinstance(wrapper, ShapeError):
        return None
    return wrapper.__cause__


def is_from_last_line(error: BaseException, script: str) -> bool:
    """Whether the script failed on its last line, and not because of a mistake in its own code."""
    if isinstance(error, NameError | ImportError | SyntaxError):
        return False
    frames = traceback.extract_tb(error.__traceback__)
    outermost = next(frame for frame in frames if frame.filename == _FILE_NAME)
    return outermost.end_lineno == len(script.rstrip().split("\n"))


def _variables(model: TorchModel, given: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that a script expects its reader to define, such as ``model``."""
    binding = model.binding
    variables: dict[str, Any] = {
        "__name__": "__reproduction__",
        "call": model.caller.call,  # The user's own function for calling the model, if any.
        # It computes the weights of ``model`` from those of ``other``, if that is known.
        "weight_map": getattr(binding.shared_weights, "weight_map", None),
        "new_model": lambda: binding.rebuilt.copy().root,  # A newly constructed instance.
    }
    for name, each in bindings_by_name(model).items():
        variables[name] = _private_copy(given[name], each)
        if (bridge := bridge_of(each)) is not None:
            fixed_arguments = held_variables(bridge)  # Such as the weights of a JAX function.
            variables |= _deep_copy(fixed_arguments)
    return variables


def _private_copy(original: Any, binding: Binding) -> Any:
    if _runs_compiled(binding):
        # Copies of the template share its compiled code. Any other would be compiled again.
        return binding.template.copy().model
    return _deep_copy(as_model(original))


def _deep_copy(value: Any) -> Any:
    return ModelCopy.of(value).model


def _runs_compiled(binding: Binding) -> bool:
    """Only a caller that runs the model's compiled code keeps a record of compilations."""
    return binding.caller.compilations is not None
