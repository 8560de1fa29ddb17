"""Takes definitions from the teacher's script or notebook, without running all of it.

The teacher's file may also download data or train a model. So a ``Program`` parses the teacher's
files, and runs only the statements that a wanted name depends on. A script counts as a notebook of
one cell.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch

from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.running import shims
from gnncheck.grading.running.programs import Program
from gnncheck.loading.notebooks import Files, code_cells


def solution_code(task: Task) -> Files:
    """The cells of each of the teacher's files, by its name."""
    return _cells(task.code_folder, task.code_files)


def modules_needed(task: Task, name: str | None) -> list[str]:
    """The libraries that the teacher's definition of this name needs. No code is run."""
    if name is None or not task.code_folder or not task.teachers_file:
        return []
    return _modules_needed(task.teachers_file, name, task.code_folder, task.code_files)


@cache
def _modules_needed(source: str, name: str, folder: str, files: tuple[str, ...]) -> list[str]:
    program = Program(_cells(folder, files), Path(folder))
    return program.libraries_needed(Path(source).relative_to(folder).as_posix(), name)


def _cells(folder: str, names: Sequence[str]) -> Files:
    return {name: code_cells(name, Path(folder, name).read_bytes()) for name in names}


class TeachersFile:
    """The file that holds a task's solution, and any other code that the task names.

    The file may set torch's default dtype. That dtype then applies only while the file's code runs.

    Args:
        folder, files: where the teacher's code is, and the names of all its files there.
        works_in: the working directory for that code. None means the current one.
    """

    def __init__(self, path: str, folder: str, files: Sequence[str], works_in: Path | None) -> None:
        shims.install()  # Stand-ins for torch_scatter and torch_sparse, if those are missing.
        self._name = Path(path).relative_to(folder).as_posix()
        self._works_in = works_in
        self._program = Program(_cells(folder, files), works_in or Path.cwd())
        #: Puts an exception into words, with its line in the teacher's files.
        self.describe = self._program.describe
        self._dtype = torch.float32
        with self.surroundings():
            self._program.apply_settings(self._name)  # Such as torch.set_default_dtype(...).
            self._dtype = torch.get_default_dtype()

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        """Set the working folder, command line and default dtype that the file's code expects."""
        dtype, arguments = torch.get_default_dtype(), sys.argv
        torch.set_default_dtype(self._dtype)
        sys.argv = [self._name]
        try:
            with chdir(self._works_in) if self._works_in else nullcontext():
                yield
        finally:
            torch.set_default_dtype(dtype)
            sys.argv = arguments

    def define(self, name: str) -> Any:
        """Run the statements that ``name`` needs, and give its value."""
        with self.surroundings():
            return self._program.define(self._name, name)

    def defines(self, name: str) -> bool:
        return self._program.files[self._name].statements.statement_defining(name) is not None


#: Tasks share a file, so that each of its statements runs only once.
_cached_file = cache(TeachersFile)


def teachers_file_of(task: Task) -> TeachersFile:
    # The solution opens the task's data files by relative paths, so it must then run in the folder
    # where students' code would run. Without data files, the working directory does not matter.
    works_in = Path(task.lab_folder, task.works_in) if task.data else None
    return _cached_file(task.teachers_file, task.code_folder, task.code_files, works_in)
