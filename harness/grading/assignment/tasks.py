"""An assignment and its tasks, as plain values.

A *task* asks students to write one function or one layer class. The teacher's version of that
function or class is the *solution*. The teacher describes the tasks in a TOML file:

    solution = "solution.py"

    [tasks.gat]
    defines = "GATLayer"
    choices.heads = [1, 2]

The *lab folder* is the folder whose layout students get. A task's `file` and `data` are paths
within it. If the solution is a folder, then that is the lab folder. Otherwise the lab folder is the
one that holds the TOML file.

A *practice file* is a JSON file with which students check their own work. It holds the tasks, and
recorded answers in place of the solution. It stores each field of a ``Task`` under the field's
name, so those names must not change.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gnncheck.reference.errors import InputError

#: The version of the TOML file, and of each JSON file that grading writes.
FORMAT = 1
#: The name of the assignment that comes with gnncheck.
BUILT_IN = "lectures"
#: The folder of that assignment.
LECTURES = Path(__file__).parent.with_name(BUILT_IN)
#: The `Task.source` of a task whose solution is in the built-in assignment.
FROM_LECTURES = "<lectures>"
#: The `Task.source` of a task whose solution is a function or layer of `gnncheck.reference`.
FROM_REFERENCE = "<reference>"
#: The entry of `Task.shares` that weights the solution's outputs.
OUTPUTS = "outputs"


@dataclass(frozen=True)
class Task:
    """One function or layer class that students write. Most fields are keys of the TOML file."""

    name: str
    #: The name of the function or class that students must write.
    defines: str
    #: The path of the solution's file or of a practice file, or FROM_LECTURES or FROM_REFERENCE.
    source: str
    #: The name of the solution's function or class in that source.
    solved_by: str
    points: float = 10
    #: The wording that students see.
    description: str = ""

    # Which calls are tried.
    #: For some arguments, the values to try, such as {"aggr": ["sum", "mean"]}.
    choices: Mapping[str, list[Any]] = field(default_factory=dict)
    #: For some arguments, the shape of a random tensor to pass.
    shapes: Mapping[str, list[Any]] = field(default_factory=dict)
    #: For an argument whose name gnncheck does not recognise, its role, such as "edge_index".
    inputs: Mapping[str, str] = field(default_factory=dict)
    #: Further arguments that the solution gets, and students' code does not.
    fixed: Mapping[str, Any] = field(default_factory=dict)
    #: Whether directed graphs are tried too.
    directed: bool = False
    #: Whether graphs with self-loops are tried too.
    self_loops: bool = False
    #: If given, the number of nodes of every graph that carries features.
    nodes: int | None = None
    #: The sorts of input to leave out, such as "large features".
    skip: tuple[str, ...] = ()
    #: The arguments of a `Domain`, to which all graphs must belong.
    domain: Mapping[str, Any] = field(default_factory=dict)
    #: The name of the teacher's own list or generator of calls. With None, gnncheck makes them.
    cases: str | None = None

    # How the answers are marked.
    #: "values", "partition", or the name of the teacher's function that judges an answer.
    compare: str = "values"
    #: The names of further solutions, whose answers are right too.
    also: tuple[str, ...] = ()
    #: Whether answers must agree with the solution's. If not, the `laws` alone decide the mark.
    agreement: bool = True
    #: The names of the laws that earn marks. If there are none, default laws are used.
    laws: tuple[str, ...] = ()
    #: Whether the result is random, so that its distribution is compared with the solution's.
    random: bool = False
    #: Weights for the marks: under "outputs" one for each output, and under the name of an
    #: argument one for each of its `choices`.
    shares: Mapping[str, list[float] | dict[str, float]] = field(default_factory=dict)
    #: Functions, classes or modules that students' code may not run.
    forbid: tuple[str, ...] = ()
    #: Functions, classes or modules that students' code must run.
    require: tuple[str, ...] = ()
    #: The path of the starter code that students were given, from the TOML file's folder.
    handout: str | None = None
    #: A digest of each function that the starter code has for this task. Work that has changed
    #: none of them earns nothing.
    handed_out: tuple[str, ...] = ()

    # What the feedback says.
    #: The teacher's own wording for some symptoms, such as "overflow".
    hints: Mapping[str, str] = field(default_factory=dict)
    #: Whether feedback may show the solution's equation.
    show_equation: bool = False

    # Where the code and the data are.
    #: The file within the lab folder in which students write their answer.
    file: str | None = None
    #: The files and folders within the lab folder that students' code may read.
    data: tuple[str, ...] = ()
    #: The working directory of the code, within the lab folder.
    works_in: str = ""
    lab_folder: str = ""
    #: The teacher's file in which the names in `cases`, `compare` and `also` are looked up.
    teachers_file: str = ""
    #: The folder that holds the teacher's code.
    code_folder: str = ""
    #: The paths of the teacher's files of code, within `code_folder`.
    code_files: tuple[str, ...] = ()

    # The limits on a student's code. They are None until they are given, or until the solution's
    # time and memory have been measured.
    seconds: int | None = None
    megabytes: int | None = None

    @property
    def has_written_cases(self) -> bool:
        """Whether the teacher wrote the calls to try. Otherwise gnncheck generates them."""
        return self.cases is not None

    @property
    def has_own_compare(self) -> bool:
        """Whether a function of the teacher's says which answers are right."""
        return self.compare not in ("values", "partition")

    @property
    def returns_colouring(self) -> bool:
        """Whether the result is a dict from node to colour, in which any colour names will do."""
        return self.compare == "partition"

    @property
    def is_built_in(self) -> bool:
        """Whether the solution is part of gnncheck."""
        return self.source in (FROM_LECTURES, FROM_REFERENCE)

    @property
    def names_helper_code(self) -> bool:
        """Whether the task names any code in the teacher's file apart from the solution."""
        return self.has_written_cases or self.has_own_compare or bool(self.also)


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
    """Tasks and their points. An assignment says where the solution is, and never holds its code.

    Attributes:
        tasks: the tasks that gnncheck marks.
        hand_marked_tasks: the tasks that the teacher marks.
        file_digests: a digest of the TOML or practice file, of each file of the solution, and of
            each `handout`, in that order. It is empty for the built-in assignment.
        data_digests: a digest of each file that some task's `data` lets students read.
        solution_files: the solution's files of code, by their paths within the lab folder.
        single_solution_file: the solution, if it is one script or notebook. None if the solution is
            a folder, or is built in.
        starter_cells: the text of each notebook cell that students start from. It is empty until
            the starter has been made.
    """

    title: str
    tasks: tuple[Task, ...]
    seed: int = 0
    hand_marked_tasks: tuple[HandTask, ...] = ()
    file_digests: Mapping[Path, str] = field(default_factory=dict)
    data_digests: Mapping[Path, str] = field(default_factory=dict)
    solution_files: Mapping[str, Path] = field(default_factory=dict)
    single_solution_file: Path | None = None
    starter_cells: tuple[str, ...] = ()

    @property
    def points(self) -> dict[str, float]:
        """The points of every task, by its name. Those that are marked by hand come last."""
        points = {task.name: task.points for task in self.tasks}
        return points | {task.name: task.points for task in self.hand_marked_tasks}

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
        for path, digest in self.file_digests.items():
            if not path.is_file() or file_digest(path) != digest:
                raise InputError(f"{path} has changed, or is not the same on every worker")


def is_practice(source: str) -> bool:
    """Whether a path names a practice file."""
    return source.lower().endswith(".json")


def unreadable_practice(path: object, cause: object) -> InputError:
    """The error for a practice file that is damaged, or for JSON that is no practice file."""
    return InputError(f"{path} is no practice file that can be read: {cause}")


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
