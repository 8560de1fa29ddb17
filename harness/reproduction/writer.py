"""Puts a reproduction together, and gives it back only once it has failed as it should.

A reproduction is a script of plain torch that shows a law's failure. What it asserts is either an
``Assertion``, which is turned into code here, or lines of code that the law wrote itself.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gnncheck.encode.literals import imports_for
from gnncheck.properties.engine.assertions import Assertion
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.findings import error_of
from gnncheck.reproduction import trial
from gnncheck.reproduction.assertions import AssertionWriter
from gnncheck.reproduction.errors import NoReproduction, ScriptPassed
from gnncheck.reproduction.preparation import prepared
from gnncheck.torch_models.torch_model import TorchModel


@dataclass(frozen=True)
class GivenModels:
    """The user's own models, which are only ever copied, and how a script's reader gets them.

    Attributes:
        by_name: ``model``, and ``other`` if two are compared.
        building: code that defines them, or a comment that asks the reader to.
        rebuilding: code that gives a new instance. It replaces ``new_model()`` in the script.
    """

    by_name: Mapping[str, Any]
    building: str
    rebuilding: str


def write_reproduction(
    writer: AssertionWriter, asserted: Assertion | Sequence[str], given: GivenModels
) -> str:
    """The script for what a law asserts, or for its own lines. It is empty if there are none.

    Raises:
        NoReproduction: if it cannot be written, or does not fail as it should.
    """
    model = writer.model
    is_on_gpu = model.caller.device.type != "cpu"
    if is_on_gpu and model.binding.tries_cpu_first and error_of(writer.finding) is not None:
        # On a GPU, this error may be a failed assertion that leaves the GPU unusable. So try the
        # script on the CPU first. If it passes there, the error is of another kind.
        with suppress(ScriptPassed):
            return _tried_script(replace(writer, model=_on_cpu(model)), asserted, given)
    return _tried_script(writer, asserted, given)


def _tried_script(
    writer: AssertionWriter, asserted: Assertion | Sequence[str], given: GivenModels
) -> str:
    """Write the script and run it. Raises unless it ends in the failure that it should show."""
    if isinstance(asserted, Assertion):
        body = writer.lines(asserted)
        needs_autograd = asserted.needs_autograd
    else:
        body = list(asserted)
        needs_autograd = True
    if not body:
        return ""

    code = "\n".join(prepared(writer.model, body, given.by_name, needs_autograd))
    imports = ["import torch", *imports_for(code)]
    # The trial leaves out `building`, which would import the user's files again, and uses copies.
    tried = "\n".join([*imports, code])
    error = trial.error_from(tried, writer.model, given.by_name)
    if error is None:
        raise ScriptPassed("its script ran without failing")
    is_shown = trial.is_the_failure(error, writer.finding)
    if not isinstance(asserted, Assertion):  # A law's own lines may end in any error.
        is_shown = is_shown or trial.is_from_last_line(error, tried)
    if not is_shown:
        raise NoReproduction(f"its script raised an unrelated {type(error).__name__}")

    code = code.replace("new_model()", given.rebuilding)
    return "\n".join([*imports, given.building, code, ""])


def _on_cpu(model: TorchModel) -> TorchModel:
    """The model on the CPU, with no GPU as torch's default device.

    Its binding is already that of its form. The other forms are dropped, as they are on the GPU.
    """
    caller = replace(model.binding.caller, device=CPU, as_default=False)
    return TorchModel(replace(model.binding, caller=caller, forms={}), model.setup)
