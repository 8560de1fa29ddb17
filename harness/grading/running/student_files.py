"""Loads a task's definition from a student's files. This runs inside the sandbox."""

import ast
import sys
from pathlib import Path

from gnncheck.grading.running import shims
from gnncheck.grading.running.programs import Program
from gnncheck.grading.running.versions import (
    Version,
    Wanted,
    files_to_search,
    has_same_names,
    is_at,
    versions_to_mark,
)
from gnncheck.loading.notebooks import Files
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.errors import Stopped

NEEDS_REAL_PACKAGE = (
    "It fails while using gnncheck's stand-in for torch_sparse or torch_scatter. It may need the "
    "real package, or sparse input. A teacher should look at it."
)


class StudentFiles:
    """One student's files, and their *versions*: the definitions of the name that a task wants.

    Args:
        lazily: whether to skip top-level loops, and compute a variable only once it is read.

    Attributes:
        notes: what the teacher should always be told, such as which of several files was marked.
        doubts: what the teacher should be told only if the task loses marks.
    """

    def __init__(self, files: Files, wanted: Wanted, lazily: bool) -> None:
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self._wanted = wanted
        self._program = Program(files, Path.cwd(), lazily)
        self._searched = files_to_search(self._program.files, wanted.file)
        self.versions = versions_to_mark(self._searched, wanted)

    def define(self, rank: int) -> object:
        """Run the version at this place in ``versions``, and give its value."""
        name = self._wanted.name
        if not self.versions:
            raise Stopped(self._why_missing())
        version = self.versions[rank]
        self._note_the_choice(version)
        file_name = version.code.file_name
        # Names now mean what they did where this version ends, whatever later code rebinds.
        version.code.statements = version.code.statements.up_to(version.last_line)
        _pose_as_script(file_name)
        self._program.apply_settings(file_name)  # Such as torch.set_default_dtype(...).
        try:
            return self._program.define(file_name, name)
        except InputError as error:
            raise Stopped(f"{name} could not be defined: {error}") from None

    def describe(self, error: BaseException) -> str:
        """An exception, with its place in the student's files.

        If our stand-in for torch_sparse or torch_scatter may have caused it, a doubt is added.
        """
        in_use: list[object] = []
        for code in self._program.files.values():
            in_use += vars(code.module).values()
        if shims.may_have_caused(error, in_use):
            self.doubts.append(NEEDS_REAL_PACKAGE)
        return self._program.describe(error)

    def _why_missing(self) -> str:
        name = self._wanted.name
        missing = f"{name} is not defined"
        if len(self._searched) < len(self._program.files):
            missing += f" in {self._wanted.file}"
        causes = filter(None, (code.why_missing(name) for code in self._searched))
        return ": ".join([missing, *causes])

    def _note_the_choice(self, version: Version) -> None:
        """Tell the teacher if this version is in another file, has rivals, or is an earlier one."""
        name, file = self._wanted.name, self._wanted.file
        chosen = version.code.file_name
        if file is not None and not is_at(version, file):
            self.doubts.append(f"There is no {file}, so the {name} in {chosen} was marked.")
        if any(self._is_rival(other, version) for other in self.versions):
            self.notes.append(f"Several files define {name}. That in {chosen} was marked.")
        elif version != self.versions[0] and version.code is self.versions[0].code:
            self.notes.append(
                f"Later code in {chosen} changes {name}. An earlier version does better, "
                "and was marked."
            )

    def _is_rival(self, other: Version, chosen: Version) -> bool:
        """Whether another file has a definition that could as well be the one that is meant."""
        if other.code is chosen.code or ast.dump(other.definition) == ast.dump(chosen.definition):
            return False
        # It is no rival if only the chosen one names its parameters as the task does.
        chosen_fits = has_same_names(chosen.definition, self._wanted)
        return has_same_names(other.definition, self._wanted) or not chosen_fits


def _pose_as_script(file_name: str) -> None:
    """Make this process look as if the student had started it."""
    sys.argv = [file_name]
    sys.path.append(str(Path.cwd()))  # One of the task's data files may be a module.
    for name in list(sys.modules):
        if name.startswith("gnncheck.reference"):
            del sys.modules[name]  # An import of it then reaches _NoAnswers, and is refused.
    if _NoAnswers not in sys.meta_path:
        sys.meta_path.insert(0, _NoAnswers)
    shims.install()
    shims.switch_off_compiling()


class _NoAnswers:
    """An import hook that refuses gnncheck, and leaves all else to the other finders."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("gnncheck"):
            raise ImportError("a submission may not import gnncheck, which holds the answers")
