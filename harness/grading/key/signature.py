"""Which arguments a task's definition gets, and of which kinds."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from gnncheck.grading.assignment import Task
from gnncheck.inference.coursework import KINDS, is_wanted_despite_default, kind_by_name
from gnncheck.reference.errors import InputError

#: The kinds of argument whose values come from `choices`, from `shapes` and from `cases`.
CHOICE, RANDOM, WRITTEN = "choice", "random", "written"
#: Marks the second argument of a kind, as in "x#2", which gets values of its own.
REPEAT = "#"
_CONSTRUCTOR_KINDS = {"in_channels", "out_channels", "hidden_channels", "edge_channels", "mlp"}


@dataclass(frozen=True)
class Signature:
    """The kind of each argument by its name, in order. A function has no ``constructor``.

    Attributes:
        constructor_parameters, call_parameters: all names, also those that keep their defaults.
    """

    constructor: dict[str, str] | None
    call: dict[str, str]
    constructor_parameters: tuple[str, ...] = ()
    call_parameters: tuple[str, ...] = ()

    def takes(self, *kinds: str) -> bool:
        return any(kind in kinds for kind in self.call.values())

    @property
    def has_edges(self) -> bool:
        return self.takes("edge_index", "adj", "adj_t", "shift", "graph")

    @classmethod
    def of(cls, task: Task, solution: Any, written: Collection[str] = ()) -> "Signature":
        """``written`` names the arguments that the teacher's own cases give."""
        if not callable(solution) or BaseException in getattr(solution, "__mro__", ()):
            raise InputError(f"{task.solved_by} is no function or layer")
        built, constructor = [], None
        if inspect.isclass(solution):
            built = _parameters(solution.__init__)[1:]
            called = _parameters(getattr(solution, "forward", solution.__call__))[1:]
            constructor = _kinds(task, built, written, _CONSTRUCTOR_KINDS)
        else:
            called = _parameters(solution)
        call = _kinds(task, called, written, () if written else KINDS)
        named = {*task.choices, *task.shapes, *task.inputs, *written}
        if stray := named - {*(constructor or ()), *call}:
            raise InputError(f"{task.solved_by} has no argument {min(stray)}")
        return cls(constructor, _numbered(call), _names(built), _names(called))


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _names(parameters: list[inspect.Parameter]) -> tuple[str, ...]:
    return tuple(each.name for each in parameters if not _is_variadic(each))


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _kinds(
    task: Task,
    parameters: list[inspect.Parameter],
    written: Collection[str],
    generated: Collection[str],
) -> dict[str, str]:
    """The kind of each parameter that gets an argument. Only ``generated`` kinds are made up."""
    kinds: dict[str, str] = {}
    for parameter in parameters:
        name = parameter.name
        optional = parameter.default is not parameter.empty or _is_variadic(parameter)
        if name in task.inputs and task.inputs[name] not in KINDS:
            raise InputError(f"inputs.{name} must be one of {', '.join(KINDS)}")
        kind = task.inputs.get(name, kind_by_name(name, kinds.values()))
        if kind == "graph" and kind in kinds.values():
            kind = "other_graph"
        is_wanted = name in task.inputs or not optional
        if not written and is_wanted_despite_default(name):
            is_wanted = True
        if name in task.choices:
            kinds[name] = CHOICE
        elif name in written:
            kinds[name] = WRITTEN
        elif name in task.shapes and "x" in generated:
            kinds[name] = RANDOM
        elif is_wanted and name not in task.fixed:
            if kind is None or kind not in generated:
                raise InputError(
                    f"nothing says what to pass for {name}: "
                    "give it `choices`, `shapes`, `inputs` or a value in `cases`"
                )
            kinds[name] = kind
    return kinds


def _numbered(kinds: Mapping[str, str]) -> dict[str, str]:
    numbered = {}
    for place, (name, kind) in enumerate(kinds.items(), 1):
        count = list(kinds.values())[:place].count(kind)
        is_repeat = count > 1 and kind in KINDS.keys() - _CONSTRUCTOR_KINDS
        numbered[name] = f"{kind}{REPEAT}{count}" if is_repeat else kind
    return numbered
