"""Writes a call of the model as code, for the *script* that reproduces a failure.

A *bridge* is a torch module around a model of another framework, such as JAX. A *native* call goes
without it, on that framework's own arrays. A *held* argument, such as the weights of a JAX
function, is the same in every call, and the script defines it once at the top.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gnncheck.containers import leaves
from gnncheck.encode.arguments import Encoder
from gnncheck.encode.literals import literal
from gnncheck.properties.engine.failure import CallCode
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reproduction.bridges import BRIDGED, bridge_of, can_stay_native, native_literal
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.caller import Caller, argument_tensors
from gnncheck.torch_models.flat_calls import Held
from gnncheck.torch_models.torch_model import TorchModel

#: A script calls a model of one fixed graph through a function of this name.
FIXED_GRAPH = "with_nodes_renumbered"
#: The names that a script uses for itself, which an argument's variable must not overwrite.
_SCRIPT_NAMES = {
    *("model", "other", "call", "torch", "np", "loss", "given", "first", "expected"),
    *("before", "ahead", "behind", "source", "sources", "step", "steps", "times"),
    *("actual", "after", "fresh", "mapped", "noise", "outputs", "own", "reached", "second"),
    *("slopes", "total", "twin", "weight"),
}


class CallWriter:
    """Writes the calls of one model.

    Args:
        name: what the user calls the model in a script.
        values_only: the script needs no gradients or weights, so a model of another framework may
            be called natively, without its bridge.
    """

    def __init__(self, model: TorchModel, name: str = "model", values_only: bool = False) -> None:
        self.model = model
        self.is_native = values_only and can_stay_native(model)
        #: Code for what the script calls, and for the module that holds its weights.
        self.callee = name if self.is_native else _callee(name, model.binding)
        self.module = module_code(name, model.binding)

    def call_code(self, graphs: Sequence[Graph]) -> CallCode:
        """One call, with a variable for each argument."""
        caller = self.model.caller
        arguments = _arguments(caller, graphs)
        literals = self._literals(caller, arguments)
        variables = {}  # For each argument, the script's variable for it.
        assignments = []
        # For the path of each input and output array, code for it as a tensor.
        tensor_code: dict[str, str] = {}
        for position, (name, value) in enumerate(arguments.items()):
            if value is Held.ARGUMENT:  # Defined at the top of the script.
                variables[name] = literals[name]
                continue
            variable = _variable_for(name, position)
            variables[name] = variable
            assignments.append(f"{variable} = {literals[name]}")
            tensor_code |= dict(_input_code(value, name, variable))

        for path in self.model.spec.outputs:
            tensor_code[path] = self.as_tensor(output_code(path))
        call = f"out0 = {_invocation(self.callee, caller, variables)}"
        return CallCode(assignments, call, tensor_code, self._differentiable(graphs), self.module)

    def inline_call(self, callee: str, caller: Caller, graphs: Sequence[Graph]) -> str:
        """One call as an expression, with its arguments written out in place."""
        return _invocation(callee, caller, self._literals(caller, _arguments(caller, graphs)))

    def seeding(self, seed: int = 0) -> str:
        """A line of code that seeds torch."""
        if self.model.caller.device.type == "cpu":
            # torch.manual_seed would also seed each accelerator, for the rest of the process.
            return f"torch.default_generator.manual_seed({seed})"
        return f"torch.manual_seed({seed})"

    @property
    def may_be_random(self) -> bool:
        bridge = bridge_of(self.model.binding)
        if bridge is not None and bridge.takes_keys:  # PRNG keys change with torch's seed.
            return True
        return self.model.traits.draws_at_random or self.model.setup.training

    def as_tensor(self, code: str) -> str:
        """Code for an output as a tensor, whatever kind of array the model gives."""
        return code if self._gives_tensors else f"torch.tensor(np.array({code}))"

    @cached_property
    def _gives_tensors(self) -> bool:
        """Whether a trial call returns only torch's arrays. If it fails, that is assumed."""
        if self.is_native:
            return False
        ordinary_graphs = self.model.binding.probes[0]
        try:
            returned = self.model.caller(self.model.copy_for_a_call(), ordinary_graphs)
        except (ModelError, OutsideDomain):
            return True
        arrays = [leaf for _, leaf in leaves(returned.value, "output") if hasattr(leaf, "shape")]
        return all(isinstance(array, torch.Tensor) for array in arrays)

    def _literals(self, caller: Caller, arguments: Mapping[str, Any]) -> dict[str, str]:
        """For each argument, an expression that builds its value."""
        bridge = bridge_of(self.model.binding)
        with _default_dtype_of(caller):  # A literal names its dtype only if it is not the default.
            if bridge is None or not self.is_native:
                return {name: literal(value) for name, value in arguments.items()}
            return {name: native_literal(name, value, bridge) for name, value in arguments.items()}

    def _differentiable(self, graphs: Sequence[Graph]) -> list[str]:
        """The paths of the input tensors that can be given a gradient."""
        takes_gradients = self.model.binding.input_gradients
        arguments = _arguments(self.model.caller, graphs, gradients=takes_gradients)
        return [path for path, given in argument_tensors(arguments).items() if given.requires_grad]


def output_code(path: str, call: int = 0) -> str:
    """Code for an output of the call with this number, as ``out1[0]`` for "output[0]".

    For a path with ``[*]``, which is a list with an item for each graph, it takes the first item.
    """
    return path.replace("output", f"out{call}", 1).replace("[*]", "[0]")


def module_code(name: str, binding: Binding) -> str:
    """Code for the module that holds the weights of the model with this name."""
    template = binding.template
    if bridge_of(binding) is not None:
        return BRIDGED + name
    is_plain_function = not template.is_module
    if is_plain_function:
        return f"{copy_variable(name)}.root"
    is_method = template.model is not template.root
    return f"{name}.__self__" if is_method else name


def copy_variable(name: str) -> str:
    """The script's variable for a ``ModelCopy`` of the model with this name.

    A function has no ``parameters()``, so a script gets at its weights through such a copy.
    """
    return f"copy_of_{name}"


def _variable_for(argument: str, position: int) -> str:
    """The variable for an argument: its own name, unless that is no identifier or is taken."""
    if not argument.isidentifier():
        return f"arg{position}"
    return f"{argument}_" if argument in _SCRIPT_NAMES else argument


def _input_code(value: Any, argument: str, variable: str) -> Iterator[tuple[str, str]]:
    """The path of each leaf of an argument, with code that reaches it from the script's variable.

    The leaf ``given['x']`` of an argument in the variable ``given_`` is ``given_['x']``.
    """
    for path, leaf in leaves(value, argument):
        code = variable + path.removeprefix(argument)
        if isinstance(leaf, np.ndarray):  # A tensor on the same memory shows any write.
            code = f"torch.from_numpy({code})"
        yield path, code


def _callee(name: str, binding: Binding) -> str:
    return name if bridge_of(binding) is None else BRIDGED + name


def _arguments(caller: Caller, graphs: Sequence[Graph], gradients: bool = False) -> dict[str, Any]:
    """What the caller would pass. With ``gradients``, inputs require one wherever they can."""
    floats = torch.float64 if caller.precise else caller.floats
    encoder = Encoder(caller.spec, floats, caller.precise, caller.device, caller.transform)
    if gradients:
        encoder.tracked = []  # Given a list, it makes the differentiable inputs require a gradient.
    with _default_dtype_of(caller):
        return encoder.arguments(graphs)


@contextmanager
def _default_dtype_of(caller: Caller) -> Iterator[None]:
    """Make float64 torch's default for a while, if the caller calls in float64."""
    before = torch.get_default_dtype()
    if caller.precise:
        torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _invocation(callee: str, caller: Caller, arguments: Mapping[str, str]) -> str:
    """Code that calls ``callee``. ``arguments`` has the code for each argument, by name."""
    is_made_for_one_graph = caller.fixed_graph is not None
    has_own_call = caller.call is not None  # The user's own function for calling the model.
    if has_own_call and not is_made_for_one_graph:
        return f"call({callee}, {', '.join(arguments.values())})"
    written = []
    for position, (name, code) in enumerate(arguments.items()):
        written.append(code if position < caller.spec.positional else f"{name}={code}")
    if has_own_call:
        written.append("own_call=call")  # The fixed graph's wrapper makes the user's own call.
    if is_made_for_one_graph:
        return f"{FIXED_GRAPH}({', '.join([callee, *written])})"
    return f"{callee}({', '.join(written)})"
