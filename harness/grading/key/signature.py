"""Works out which arguments a task's function or layer gets, and the role of each.

An argument's *role* says where its values come from. It is either something that gnncheck
generates, such as "x", "edge_index" or "in_channels", or one of CHOICE, RANDOM and WRITTEN. KINDS
lists the roles that gnncheck can generate, and ``kind_by_name`` guesses one from an argument's
name.

The teacher's task can say so for each argument: ``choices`` lists its values, ``shapes`` gives the
shape of a random array, ``inputs`` names a generated role, and ``cases`` writes out whole calls.
An argument in the task's ``fixed`` goes to the solution alone, and gets no role.
"""

import inspect
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from gnncheck.grading.assignment.tasks import Task
from gnncheck.inference.coursework import KINDS, is_wanted_despite_default, kind_by_name
from gnncheck.reference.errors import InputError

#: The roles of the arguments whose values come from `choices`, from `shapes` and from `cases`.
CHOICE = "choice"
RANDOM = "random"
WRITTEN = "written"
#: Marks the second argument of a role, as in "x#2", which gets values of its own.
_REPEAT = "#"
#: The roles that gnncheck can generate for a constructor.
_CONSTRUCTOR_ROLES = {"in_channels", "out_channels", "hidden_channels", "edge_channels", "mlp"}


@dataclass(frozen=True)
class Signature:
    """The role of each argument by its name, in order. A function has no ``constructor``.

    Attributes:
        constructor_parameters, call_parameters: all names, also those that keep their defaults.
    """

    constructor: dict[str, str] | None
    call: dict[str, str]
    constructor_parameters: tuple[str, ...] = ()
    call_parameters: tuple[str, ...] = ()

    def takes(self, *roles: str) -> bool:
        return any(role in roles for role in self.call.values())

    @property
    def argument_names(self) -> list[str]:
        return [*(self.constructor or ()), *self.call]

    @property
    def has_edges(self) -> bool:
        return self.takes("edge_index", "adj", "adj_t", "shift", "graph")

    @classmethod
    def of(cls, task: Task, solution: Any, written: Collection[str] = ()) -> "Signature":
        """Read the signature of a task's solution, which is a function or a layer's class.

        ``written`` names the arguments that the teacher's own cases give.
        """
        is_exception = inspect.isclass(solution) and issubclass(solution, BaseException)
        if not callable(solution) or is_exception:
            raise InputError(f"{task.solved_by} is no function or layer")

        constructor = None
        of_constructor = []
        if inspect.isclass(solution):
            of_constructor = _parameters(solution.__init__)[1:]  # Without self.
            of_call = _parameters(getattr(solution, "forward", solution.__call__))[1:]
            constructor = _roles(task, of_constructor, written, generated=_CONSTRUCTOR_ROLES)
        else:
            of_call = _parameters(solution)
        call = _roles(task, of_call, written, generated=() if written else KINDS)

        # The task may name arguments that the solution takes only through **kwargs.
        declared = {*call, *(constructor or ())}
        further = dict.fromkeys(sorted(set(written) - declared), WRITTEN)
        further |= {name: CHOICE for name in task.choices if name not in declared}
        if _takes_any_keyword(of_call):
            call |= further
        elif constructor is not None and _takes_any_keyword(of_constructor):
            constructor |= further

        signature = cls(constructor, _numbered(call), _names(of_constructor), _names(of_call))
        named_by_task = {*task.choices, *task.shapes, *task.inputs, *written}
        if stray := named_by_task - set(signature.argument_names):
            raise InputError(f"{task.solved_by} has no argument {min(stray)}")
        return signature


def base_role(role: str) -> str:
    """``x`` for both ``x`` and ``x#2``."""
    return role.partition(_REPEAT)[0]


def occurrence(role: str) -> int:
    """1 for ``x``, and 2 for ``x#2``."""
    return int(role.partition(_REPEAT)[2] or 1)


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _names(parameters: list[inspect.Parameter]) -> tuple[str, ...]:
    return tuple(each.name for each in parameters if not _is_variadic(each))


def _takes_any_keyword(parameters: list[inspect.Parameter]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters)


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _roles(
    task: Task,
    parameters: list[inspect.Parameter],
    written: Collection[str],
    generated: Collection[str],
) -> dict[str, str]:
    """The role of each parameter that gets an argument. Only ``generated`` roles are made up."""
    # Node features are among the generated roles exactly when gnncheck makes the arrays of a call.
    # It makes none for a constructor, or where the teacher wrote the cases.
    makes_up_arrays = "x" in generated
    roles: dict[str, str] = {}
    for parameter in parameters:
        name = parameter.name
        if name in task.inputs and task.inputs[name] not in KINDS:
            raise InputError(f"inputs.{name} must be one of {', '.join(KINDS)}")
        if name in task.choices:
            roles[name] = CHOICE
        elif name in written:
            roles[name] = WRITTEN
        elif name in task.shapes and makes_up_arrays:
            roles[name] = RANDOM
        elif _needs_argument(task, parameter, has_written_cases=bool(written)):
            roles[name] = _generated_role(task, name, roles.values(), generated)
    return roles


def _needs_argument(task: Task, parameter: inspect.Parameter, has_written_cases: bool) -> bool:
    if parameter.name in task.fixed:
        return False
    is_optional = parameter.default is not parameter.empty or _is_variadic(parameter)
    if parameter.name in task.inputs or not is_optional:
        return True
    return not has_written_cases and is_wanted_despite_default(parameter.name)


def _generated_role(
    task: Task, name: str, earlier: Collection[str], generated: Collection[str]
) -> str:
    """The role of an argument that gnncheck must generate. ``earlier`` are the roles before it."""
    role = task.inputs.get(name) or kind_by_name(name, earlier)
    if role == "graph" and role in earlier:
        role = "other_graph"
    if role is None or role not in generated:
        raise InputError(
            f"nothing says what to pass for {name}. List its values in the task, with a line such "
            f"as `choices.{name} = [2, 3]`, or give it `shapes`, `inputs` or a value in `cases`"
        )
    return role


def _numbered(roles: Mapping[str, str]) -> dict[str, str]:
    """The same roles, with a number on each later argument of one role."""
    numbered = {}
    seen: Counter[str] = Counter()
    for name, role in roles.items():
        seen[role] += 1
        is_read_from_graphs = role in KINDS and role not in _CONSTRUCTOR_ROLES
        if seen[role] > 1 and is_read_from_graphs:
            numbered[name] = f"{role}{_REPEAT}{seen[role]}"
        else:
            numbered[name] = role
    return numbered
