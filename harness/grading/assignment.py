"""An assignment's TOML file. Reading it runs no code and imports no torch.

The *lab* is the folder whose layout students get, and from which `file` and `data` are counted. If
the solution is a folder, that is the lab. If it is one file, the lab is the TOML file's folder:

    solution          lab             source                       works_in
    "solution.py"     hw              hw/solution.py               ""
    "solution"        hw/solution     hw/solution/part1/models.py  "part1"

A *practice file* is the JSON that students check themselves with. It holds the tasks, and recorded
answers in place of the solution.
"""

import difflib
import hashlib
import json
import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec

from gnncheck.grading.code_digests import function_digests
from gnncheck.grading.lab import (
    file_that_defines,
    lent_files,
    parsed,
    require_inside_the_lab,
    solution_files,
)
from gnncheck.reference.errors import InputError

FORMAT = 1
BUILT_IN = "lectures"
LECTURES = Path(__file__).with_name(BUILT_IN)
#: Values of `Task.source` for solutions that are part of gnncheck, and so need no file's path.
FROM_LECTURES = "<lectures>"
FROM_REFERENCE = "<reference>"
#: The name in a task's `shares` under which its outputs are weighted.
OUTPUTS = "outputs"

#: The type of each TOML key, and that type in TOML's words.
_STRING = str, "string"
_INTEGER = int, "integer"
_BOOLEAN = bool, "boolean"
_STRINGS = tuple[str, ...], "list of strings"
_TABLE = dict[str, Any], "table"
_TABLE_OF_STRINGS = dict[str, str], "table of strings"
_TOP_KEYS = {
    "format": _INTEGER,
    "seed": _INTEGER,
    "title": _STRING,
    "solution": _STRING,
    "tasks": _TABLE,
}
_TASK_KEYS = {
    "defines": _STRING,
    "description": _STRING,
    "reference": _STRING,
    "compare": _STRING,
    "cases": _STRING,
    "file": _STRING,
    "data": _STRINGS,
    "choices": _TABLE,
    "shapes": _TABLE,
    "fixed": _TABLE,
    "domain": _TABLE,
    "inputs": _TABLE_OF_STRINGS,
    "hints": _TABLE_OF_STRINGS,
    "directed": _BOOLEAN,
    "self_loops": _BOOLEAN,
    "agreement": _BOOLEAN,
    "skip": _STRINGS,
    "also": _STRINGS,
    "forbid": _STRINGS,
    "require": _STRINGS,
    "random": _BOOLEAN,
    "shares": (dict[str, list[float] | dict[str, float]], "table of lists or tables of numbers"),
    "handout": _STRING,
    "show_equation": _BOOLEAN,
    "laws": _STRINGS,
    "points": (int | float, "number"),
    "nodes": _INTEGER,
}
_HAND_TASK_KEYS = {key: _TASK_KEYS[key] for key in ("points", "description", "defines")}
#: The keys that steer generated cases, and so mean nothing if the teacher writes the cases.
_GENERATING_KEYS = {"shapes", "domain", "directed", "self_loops", "nodes", "skip"}
#: The keys that say which arguments a task's definition gets.
_SIGNATURE_KEYS = {"choices", "shapes", "inputs", "fixed", "cases"}
_MAX_COMBINATIONS = 24
_MAX_NODES = 200


@dataclass(frozen=True)
class Task:
    """One definition that students write. docs/grading.md explains the keys.

    Attributes:
        source: the file that holds the solution, or FROM_LECTURES or FROM_REFERENCE.
            A practice file holds recorded answers in its place.
        defines: the name of the function or class that students must write.
        solved_by: the name of the solution's function or class in that source.
        also: the names of further solutions, whose answers are right too.
        helpers: the teacher's file, in which `cases`, `compare` and `also` are looked up.
        file: the path within the lab at which students write the definition.
        handed_out: a digest of each function that the file `handout` has for this task.
        lab: the folder from which `file` and `data` are counted.
        works_in: the folder within the lab in which the code runs.
        code_folder, code_files: where the teacher's code is, and its files' names there.
        seconds, megabytes: its limits. They are None until they follow from the solution's cost.
    """

    name: str
    defines: str
    source: str
    solved_by: str
    points: float = 10
    description: str = ""
    compare: str = "values"
    choices: Mapping[str, list[Any]] = field(default_factory=dict)
    shapes: Mapping[str, list[Any]] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    hints: Mapping[str, str] = field(default_factory=dict)
    directed: bool = False
    self_loops: bool = False
    nodes: int | None = None
    skip: tuple[str, ...] = ()
    cases: str | None = None
    domain: Mapping[str, Any] = field(default_factory=dict)
    also: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    laws: tuple[str, ...] = ()
    agreement: bool = True
    helpers: str = ""
    require: tuple[str, ...] = ()
    random: bool = False
    shares: Mapping[str, list[float] | dict[str, float]] = field(default_factory=dict)
    handout: str | None = None
    handed_out: tuple[str, ...] = ()
    show_equation: bool = False
    file: str | None = None
    data: tuple[str, ...] = ()
    lab: str = ""
    works_in: str = ""
    code_folder: str = ""
    code_files: tuple[str, ...] = ()
    seconds: int | None = None
    megabytes: int | None = None

    @property
    def has_own_compare(self) -> bool:
        """Whether a function of the teacher's says what is right."""
        return self.compare not in ("values", "partition")

    @property
    def is_partition(self) -> bool:
        """Whether its result is a dict from node to colour, in which any colour names will do."""
        return self.compare == "partition"

    @property
    def is_built_in(self) -> bool:
        """Whether its solution is part of gnncheck."""
        return self.source in (FROM_LECTURES, FROM_REFERENCE)

    @property
    def needs_helpers(self) -> bool:
        """Whether the task names other code in the teacher's file than its solution."""
        return self.cases is not None or self.has_own_compare or bool(self.also)


class HandTask(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A task with ``by_hand = true``. No code is run for it, and its points come as overrides.

    Attributes:
        defines: the definition to show to the teacher, if the answer is code.
    """

    name: str
    points: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 10
    description: str = ""
    defines: str | None = None


@dataclass(frozen=True)
class Assignment:
    """Tasks and their points. It says where the solution is, and never holds it.

    Attributes:
        files: the teacher's TOML file, solution and hand-outs, each with its digest.
        by_hand: further tasks, which the teacher marks.
        code: the files of the solution, by their names in the lab.
        solution: the teacher's script or notebook. None if there is none, or it is a folder.
        lent: the files that `data` names, each with its digest.
        starter_cells: the text of each cell that students start from, once it has been made.
    """

    title: str
    tasks: tuple[Task, ...]
    seed: int = 0
    files: Mapping[Path, str] = field(default_factory=dict)
    by_hand: tuple[HandTask, ...] = ()
    code: Mapping[str, Path] = field(default_factory=dict)
    solution: Path | None = None
    lent: Mapping[Path, str] = field(default_factory=dict)
    starter_cells: tuple[str, ...] = ()

    @property
    def points(self) -> dict[str, float]:
        """The points of every task, by its name. Those that are marked by hand come last."""
        points = {task.name: task.points for task in self.tasks}
        return points | {task.name: task.points for task in self.by_hand}

    @property
    def max_score(self) -> float:
        return round(sum(self.points.values()), 2)

    def with_limits(self, seconds: int | None, megabytes: int | None) -> "Assignment":
        """The assignment with these limits on every task. None leaves a limit as it is."""
        tasks = tuple(
            replace(task, seconds=seconds or task.seconds, megabytes=megabytes or task.megabytes)
            for task in self.tasks
        )
        return replace(self, tasks=tasks)

    def require_same_files(self) -> None:
        """Refuse to mark by a solution that has changed, or that another machine lacks."""
        for path, digest in self.files.items():
            if not path.is_file() or _digest(path) != digest:
                raise InputError(f"{path} has changed, or is not the same on every worker")


def load_assignment(name: str) -> Assignment:
    """The built-in ``lectures``, a TOML file, a folder with one, or a practice file."""
    if name == BUILT_IN:
        return _read(LECTURES / "assignment.toml", is_built_in=True)
    path = Path(name, "assignment.toml") if Path(name).is_dir() else Path(name)
    if not path.is_file():
        raise InputError(f"there is no assignment {path}: give a TOML file, or `{BUILT_IN}`")
    if is_practice(name):
        return _read_practice(path.resolve())
    return _read(path, is_built_in=False)


def is_practice(source: str) -> bool:
    return source.lower().endswith(".json")


class _PracticeHeader(msgspec.Struct):
    title: str
    seed: int
    tasks: list[dict[str, Any]]


def _read_practice(path: Path) -> Assignment:
    try:
        stored = msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
        _require_format(path, stored)
        header = msgspec.convert(stored, _PracticeHeader)
        here = {"source": str(path), "lab": str(path.parent)}
        tasks = [msgspec.convert({**here, **each}, Task) for each in header.tasks]
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise unreadable_practice(path, error) from None
    files = {path: _digest(path)}
    return Assignment(header.title, tuple(tasks), header.seed, files, lent=_lent(tasks))


def unreadable_practice(path: object, cause: object) -> InputError:
    """The error for a practice file that is damaged, or is none."""
    return InputError(f"{path} is no practice file that can be read: {cause}")


def _require_format(path: Path, stored: Mapping[str, Any]) -> None:
    if stored.get("format", FORMAT) != FORMAT:
        raise InputError(f"{path} has format {stored['format']!r}; this gnncheck reads {FORMAT}")


def _read(path: Path, is_built_in: bool) -> Assignment:
    """The assignment in a TOML file."""
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no TOML file in UTF-8: {error}") from None
    _require_format(path, stored)
    stored = _checked(stored, _TOP_KEYS, str(path))
    if not stored.get("tasks"):
        raise InputError(f"{path} has no tasks: add a table such as [tasks.gat]")
    solution, solution_source = None, None
    if is_built_in:
        solution_source = FROM_LECTURES
    elif "solution" in stored:  # Without one, each task names a `reference`.
        solution = _solution_path(path, stored["solution"])
        solution_source = str(solution)
    code = solution_files(solution) if solution else {}

    by_hand = _pop_hand_tasks(stored["tasks"], str(path))
    tasks = []
    for name, table in stored["tasks"].items():
        where = f"{path}, task {name}"
        task = _task(name, table, solution_source, where)
        if not is_built_in:
            try:
                task = _in_the_lab(task, path.resolve(), solution, code)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
        tasks.append(_with_handout(task, path))
    _require_distinct(tasks, path)

    files = [] if is_built_in else [path.resolve(), *code.values()]
    files += [(path.parent / task.handout).resolve() for task in tasks if task.handout]
    return Assignment(
        title=stored.get("title", path.stem),
        tasks=tuple(tasks),
        seed=stored.get("seed", 0),
        files={file: _digest(file) for file in files},
        by_hand=by_hand,
        code=code,
        solution=solution if solution and solution.is_file() else None,
        lent=_lent(tasks),
    )


def _solution_path(toml: Path, name: str) -> Path:
    solution = (toml.parent / name).resolve()
    if not solution.exists():
        raise InputError(f"{toml}: the solution {solution} does not exist")
    if solution in toml.resolve().parents:
        raise InputError(f"{toml}: give the solution a folder of its own, such as 'solution'")
    return solution


def _in_the_lab(task: Task, toml: Path, solution: Path | None, code: Mapping[str, Path]) -> Task:
    """The task with the places of its code and its data."""
    task = replace(task, lab=str(toml.parent), code_files=tuple(code))
    if task.file is not None:
        require_inside_the_lab("file", task.file)
        task = replace(task, file=PurePosixPath(task.file).as_posix())
        if not str(task.file).endswith((".py", ".ipynb")):
            raise InputError(f"`file` must end in .py or .ipynb, got {task.file!r}")
    if solution is not None and solution.is_dir():
        task = _in_a_folder(task, solution, code)
    elif solution is not None:
        task = replace(task, code_folder=str(solution.parent))
    for name in task.data:
        require_inside_the_lab("data", name)
        if not Path(task.lab, name).exists():
            raise InputError(f"the data {Path(task.lab, name)} does not exist")
    if toml in lent_files(Path(task.lab), task.data).values():
        raise InputError(f"`data` would show students {toml.name}")
    return task


def _in_a_folder(task: Task, folder: Path, code: Mapping[str, Path]) -> Task:
    """The task, for a solution that is a folder. One file there holds all that the task names."""
    task = replace(task, lab=str(folder), code_folder=str(folder))
    # A built-in solution is in no file, so any other code that the task names finds the file.
    if not task.is_built_in:
        name = task.solved_by
    elif task.cases:
        name = task.cases
    elif task.also:
        name = task.also[0]
    elif task.has_own_compare:
        name = task.compare
    else:
        return task
    file = file_that_defines(name, task.file, code)
    path = str(code[file])
    task = replace(task, helpers=path, works_in=PurePosixPath(file).parent.as_posix())
    return task if task.is_built_in else replace(task, source=path, file=file)


def _require_distinct(tasks: Sequence[Task], toml: Path) -> None:
    for one, other in combinations(tasks, 2):
        are_in_different_files = one.file and other.file and one.file != other.file
        if one.defines == other.defines and not are_in_different_files:
            raise InputError(f"{toml}: two tasks define the same name. Give each its own `file`")


def _lent(tasks: Sequence[Task]) -> dict[Path, str]:
    """The files that the tasks lend, with their digests. None may hold a task's solution."""
    paths = {path for task in tasks for path in lent_files(Path(task.lab), task.data).values()}
    for task in tasks:
        for secret in (task.source, task.helpers):
            if secret and Path(secret).resolve() in paths:
                raise InputError(f"`data` would show students the solution {secret}")
    return {path: _digest(path) for path in sorted(paths)}


def _with_handout(task: Task, toml: Path) -> Task:
    """The task with the digests of its `handout`, by which unchanged work is recognised."""
    if task.handout is None:
        return task
    path = toml.parent / task.handout
    if not path.is_file():
        raise InputError(f"{toml}, task {task.name}: the handout {path} does not exist")
    statements = parsed(path).statements
    digests = function_digests(statements.take(task.defines))
    if not digests:
        raise InputError(f"{toml}, task {task.name}: {path} does not define {task.defines}")
    return replace(task, handed_out=tuple(sorted(digests)))


def _pop_hand_tasks(tables: dict[str, Any], where: str) -> tuple[HandTask, ...]:
    """Remove the tasks that are marked by hand from an assignment's tables, and give them."""
    tasks = []
    for name, table in list(tables.items()):
        if not isinstance(table, dict):
            continue
        try:
            is_by_hand = msgspec.convert(table.pop("by_hand", False), bool)
            if is_by_hand:
                del tables[name]
                _checked(table, _HAND_TASK_KEYS, f"{where}, task {name}, which is marked by hand")
                tasks.append(msgspec.convert({**table, "name": name}, HandTask))
        except msgspec.ValidationError as error:
            raise InputError(
                f"{where}, task {name}: `by_hand` is true or false, and goes with `points`, "
                f"`description` and `defines` only. {error}"
            ) from None
    return tuple(tasks)


def _task(name: str, table: Any, source: str | None, where: str) -> Task:
    """The task in one ``[tasks.NAME]`` table. ``where`` starts each error message."""
    if not isinstance(table, dict):
        raise InputError(f"{where}: expected a table, such as [tasks.{name}]")
    table = _checked(table, _TASK_KEYS, where)
    component = table.pop("reference", None)
    defines = str(table.setdefault("defines", component or name))
    if component:
        base = _task_on_component(name, defines, component, table)
    elif source is None:
        raise InputError(f"{where}: give it a `reference`, or give the assignment a `solution`")
    else:
        base = Task(name, defines, source, solved_by=defines)
    task = replace(base, name=name, helpers=source or "", **table)
    if problem := _problem_with(task, given_keys=table):
        raise InputError(f"{where}: {problem}")
    return task


def _task_on_component(name: str, defines: str, component: str, table: Mapping[str, Any]) -> Task:
    """The defaults for a task whose solution is a function or layer of ``gnncheck.reference``.

    If the built-in assignment has a task on the same component, and the table does not change the
    arguments, that task is reused with its description and its known mistakes. What students may
    not call is left to the teacher.
    """
    if _SIGNATURE_KEYS.isdisjoint(table):
        for task in load_assignment(BUILT_IN).tasks:
            if task.defines == component:
                return replace(task, forbid=())
    return Task(name, defines, FROM_REFERENCE, solved_by=component)


def _problem_with(task: Task, given_keys: Iterable[str]) -> str | None:
    """Why the task's keys cannot be right, or None if they can."""
    if not task.defines.isidentifier():
        return f"{task.defines!r} is no Python name: set `defines`"
    if not 0 < task.points < math.inf:
        return "points must be positive"
    has_a_solution = bool(task.helpers)
    if task.needs_helpers and not has_a_solution:
        return (
            '`cases`, `also` and a `compare` other than "values" or "partition" need a `solution`'
        )
    if not task.agreement and not task.laws:
        return "`agreement = false` needs `laws` to mark by"
    if not task.agreement and (task.has_own_compare or task.also):
        return "with `agreement = false`, `compare` and `also` would do nothing"
    if task.handout and not has_a_solution:
        return "`handout` needs a `solution`"
    if not task.agreement and (task.random or task.shares):
        return "with `agreement = false`, `random` and `shares` would do nothing"
    generating_keys = sorted(_GENERATING_KEYS.intersection(given_keys))
    if task.cases and generating_keys:
        return f"`cases` gives the arguments, so {', '.join(generating_keys)} would do nothing"
    if task.nodes is not None and not 1 <= task.nodes <= _MAX_NODES:
        return f"nodes must be from 1 to {_MAX_NODES}"
    if not _all_lists(task.choices):
        return "each of `choices` must be a list of values"
    if not _all_lists(task.shapes):
        return "each of `shapes` must be a list of sizes"
    if math.prod(map(len, task.choices.values())) > _MAX_COMBINATIONS:
        return f"`choices` allow over {_MAX_COMBINATIONS} combinations"
    return _problem_with_shares(task)


def _problem_with_shares(task: Task) -> str | None:
    for name, shares in task.shares.items():
        numbers = shares.values() if isinstance(shares, dict) else shares
        if not numbers or not all(0 < number < math.inf for number in numbers):
            return f"shares.{name} must hold positive numbers"
        if name == OUTPUTS:
            continue
        if name not in task.choices:
            return f"shares.{name} names none of the task's `choices`, and is not `{OUTPUTS}`"
        if isinstance(shares, dict) or len(shares) != len(task.choices[name]):
            return f"shares.{name} must be a list with a number for each of choices.{name}"
    return None


def _checked(table: Mapping[str, Any], kinds: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The table with each value converted to its key's type. Raises InputError on a misfit."""
    checked = {}
    for key, value in table.items():
        if key not in kinds:
            problem = f"{where}: unknown key {key!r}; the keys are {', '.join(kinds)}"
            if nearest := difflib.get_close_matches(key, kinds, n=1):
                problem += f". Did you mean {nearest[0]}?"
            raise InputError(problem)
        kind, words = kinds[key]
        try:
            checked[key] = msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise InputError(f"{where}: {key} must be of type {words}, got {value!r}") from None
    return checked


def _all_lists(table: Mapping[str, Any]) -> bool:
    return all(isinstance(values, list) and values for values in table.values())


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
