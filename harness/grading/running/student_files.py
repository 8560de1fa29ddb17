"""Finds a task's definition among a student's files. This runs inside the sandbox."""

import ast
import re
import sys
from collections.abc import Iterable
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType

from gnncheck.grading.running import shims
from gnncheck.loading.notebooks import Files, ParsedCode
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.errors import Stopped

NEEDS_REAL_PACKAGE = (
    "It fails while using gnncheck's stand-in for torch_sparse or torch_scatter. It may need the "
    "real package, or sparse input. A teacher should look at it."
)


class StudentFiles:
    """One student's files, which may import one another. Nothing is written to disk.

    It puts itself into ``sys.meta_path``, where it is the finder and the loader of those files.
    Each file becomes a ``ParsedCode``, which runs only the statements that a requested name needs.

    Attributes:
        notes: what the teacher should always be told, such as which of several files was marked.
        doubts: what the teacher should be told only if the task loses marks.
    """

    def __init__(self, files: Files) -> None:
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self._programs = [ParsedCode(name, cells) for name, cells in files.items()]
        for name in list(sys.modules):
            if name.startswith("gnncheck.reference"):
                del sys.modules[name]  # So that importing it comes to find_spec, which refuses.
        # The student's own `utils` or `test` comes before any that happens to be installed.
        sys.meta_path.insert(0, self)
        shims.install()
        shims.switch_off_compiling()
        for program in self._programs:
            package = ".".join(PurePosixPath(program.file_name).parts[:-1])
            program.module.__package__ = package or "submission"
            # With no file, PyG skips generating code for the layer, as it does in a notebook.
            del program.module.__file__

    def define(self, name: str) -> object:
        """The last real definition of ``name``: not an import, and not the starter's stub."""
        chosen = self._file_that_defines(name)
        versions = filter(_is_written, chosen.statements.definitions(name))
        if _count_distinct(versions) > 1:
            self.doubts.append(f"It defines {name} more than once, and the last was marked.")
        try:
            return chosen.define(name)
        except InputError as error:
            raise Stopped(f"{name} could not be defined: {error}") from None

    def _file_that_defines(self, name: str) -> ParsedCode:
        """The last file in which the student wrote ``name``, or else the last that binds it."""
        files_with_name: list[ParsedCode] = []
        written: list[tuple[ParsedCode, ast.stmt]] = []
        for program in self._programs:
            statement = program.statements.binding(name)
            if statement is None:
                continue
            files_with_name.append(program)
            if _is_written(statement):
                written.append((program, statement))

        if not files_with_name:
            causes = filter(None, (program.why_missing(name) for program in self._programs))
            raise Stopped(": ".join([f"{name} is not defined", *causes]))
        if not written:
            return files_with_name[-1]
        last, _ = written[-1]
        if _count_distinct(statement for _, statement in written) > 1:
            self.notes.append(f"Several files define {name}. That in {last.file_name} was marked.")
        return last

    def describe(self, error: BaseException) -> str:
        """An exception, with its place in the student's files.

        If our stand-in for torch_sparse or torch_scatter may have caused it, a doubt is added.
        """
        in_use: list[object] = []
        for program in self._programs:
            in_use += vars(program.module).values()
        if shims.may_have_caused(error, in_use):
            self.doubts.append(NEEDS_REAL_PACKAGE)
        # Only a file that the error passed through adds a line number, so the longest text is best.
        return max((program.describe(error) for program in self._programs), key=len)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("gnncheck"):
            raise ImportError("a submission may not import gnncheck, which holds the answers")
        folder = f"/{name.replace('.', '/')}/"
        is_folder = any(folder in _path_of(program) for program in self._programs)
        if is_folder or self._program(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Load an imported file lazily: a name's code runs only when that name is asked for."""
        if program := self._program(module.__name__):
            vars(module)["__getattr__"] = partial(_attribute, program)

    def _program(self, module_name: str) -> ParsedCode | None:
        """The student's file that ``import module_name`` means, if any."""
        stem = re.escape("/" + module_name.replace(".", "/"))
        # Uploaded again, utils.py is utils-1.py on Canvas, and utils (1).py after a download.
        ending = re.compile(rf"{stem}(/__init__|(-\d+| ?\(\d+\))*)\.py$")
        found = [program for program in self._programs if ending.search(_path_of(program))]
        if not found:
            return None
        # Of several uploads of the file, the last counts. A file of the same name in another folder
        # is a different file, and not a later upload.
        folder = PurePosixPath(found[0].file_name).parent
        uploads = [each for each in found if PurePosixPath(each.file_name).parent == folder]
        return uploads[-1]


def _path_of(program: ParsedCode) -> str:
    return f"/submission/{program.file_name}"


def _attribute(program: ParsedCode, name: str) -> object:
    """The ``__getattr__`` of a student's module, which defines each name on demand."""
    if name == "__all__":
        return [name for name in program.statements.code_names() if not name.startswith("_")]
    try:
        return program.define(name)
    except InputError as error:
        raise AttributeError(str(error)) from None


def _count_distinct(statements: Iterable[ast.stmt]) -> int:
    return len({ast.dump(statement) for statement in statements})


def _is_written(node: ast.stmt) -> bool:
    """Whether a student wrote it: it is no import, and no stub that never returns anything."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return any(isinstance(part, ast.Return) for part in ast.walk(node))
    return not isinstance(node, ast.Import | ast.ImportFrom)
