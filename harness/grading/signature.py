"""Which arguments a task's definition gets, read from the names in the solution's signature."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gnncheck.grading.assignment import Task
from gnncheck.reference.errors import InputError

#: Each kind of generated argument, and the other names that mean it.
KINDS = {
    "x": ("h", "X", "features", "signal"),
    "edge_index": (),
    "edge_label_index": (),
    "batch": (),
    "edge_weight": (),
    "edge_attr": (),
    "pos": (),
    "adj": ("A", "adjacency"),
    "shift": ("S",),
    "graph": ("g", "G", "g1", "G1", "graph1", "graphs"),
    "other_graph": ("g2", "G2", "graph2"),
    "num_nodes": (),
    "in_channels": ("in_features", "in_dim", "c_in", "d_in", "channels"),
    "out_channels": ("out_features", "out_dim", "c_out", "d_out"),
    "hidden_channels": ("hidden_features", "hidden_dim"),
    "mlp": ("nn",),
}
#: The kinds of argument whose values the TOML file gives.
CHOICE, RANDOM = "choice", "random"
_CONSTRUCTOR_KINDS = {"in_channels", "out_channels", "hidden_channels", "mlp", CHOICE}
_KIND_OF = {name: kind for kind, names in KINDS.items() for name in (kind, *names)}


@dataclass(frozen=True)
class Signature:
    """The kind of each argument by its name, in order. A function has no ``constructor``."""

    constructor: Mapping[str, str] | None
    call: Mapping[str, str]

    def takes(self, *kinds: str) -> bool:
        return any(kind in kinds for kind in self.call.values())

    @property
    def has_edges(self) -> bool:
        return self.takes("edge_index", "adj", "shift", "graph")

    @classmethod
    def of(cls, task: Task, solution: Any) -> "Signature":
        if not callable(solution) or BaseException in getattr(solution, "__mro__", ()):
            raise InputError(f"{task.solved_by} is no function or layer")
        if inspect.isclass(solution):
            forward = getattr(solution, "forward", solution.__call__)
            built = _kinds(task, _parameters(solution.__init__)[1:], constructor=True)
            signature = cls(built, _kinds(task, _parameters(forward)[1:]))
        else:
            signature = cls(None, _kinds(task, _parameters(solution)))
        named = {*task.choices, *task.shapes, *task.inputs}
        if stray := named - {*(signature.constructor or ()), *signature.call}:
            raise InputError(f"{task.solved_by} has no argument {min(stray)}")
        return signature


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _kinds(
    task: Task, parameters: list[inspect.Parameter], constructor: bool = False
) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for parameter in parameters:
        name = parameter.name
        kind = CHOICE if name in task.choices else RANDOM if name in task.shapes else None
        if name in task.inputs and (kind := task.inputs[name]) not in KINDS:
            raise InputError(f"inputs.{name} must be one of {', '.join(KINDS)}")
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        optional = parameter.default is not parameter.empty or variadic
        if kind is None and (name in task.fixed or (optional and name != "batch")):
            continue
        second = name in ("h", "H") and "graph" in kinds.values()
        kind = kind or ("other_graph" if second else _KIND_OF.get(name))
        if kind is None or (constructor and kind not in _CONSTRUCTOR_KINDS):
            raise InputError(
                f"nothing says what to pass for {name}: give it `choices`, `shapes` or `inputs`"
            )
        kinds[name] = kind
    return kinds
