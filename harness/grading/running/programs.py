"""A *program*: files that may import one another, of which only what is asked for is run.

Nothing is written to disk, and the files do not enter ``sys.modules`` under their names. Each file
has its own ``__import__``, which looks among the program's files first. So `part1/models.py` gets
`part1/utils.py`, and no library is handed a student's `code.py`.

A name is defined on demand, in two ways. Another file reaches it through the module's
``__getattr__``. The file's own code reaches a star import or a put-off assignment through its
builtins, where Python looks last for a global: they are a dict whose ``__missing__`` supplies the
value. That cannot work for the name of a real builtin, which is always found.

A *module path* is a file's path without its ending, or a folder's path.
``statements.take_needed_by(name)`` gives the top-level statements that a name needs, each only the
first time.
"""

import ast
import builtins
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from types import ModuleType, SimpleNamespace
from typing import Any

from gnncheck.grading.lab import imports_in
from gnncheck.loading.notebooks import Files, ParsedCode
from gnncheck.reference.errors import InputError

#: Uploaded again, utils.py is utils-1.py on Canvas, and utils (1).py after a download.
_ENDING = re.compile(r"(/__init__|(-\d+| ?\(\d+\))*)\.(py|ipynb)$")


def module_path(file_name: str) -> PurePosixPath:
    return PurePosixPath(_ENDING.sub("", file_name))


class Program:
    """Some files, none of which has been run.

    Args:
        folder: where each file seems to lie, by its ``__file__``.
        lazily: run no top-level loop, and compute a variable only once it is read. That avoids a
            training run whose result only some unused method mentions.

    Attributes:
        files: each file's code, by its path.
    """

    def __init__(self, files: Files, folder: Path, lazily: bool = False) -> None:
        self._loads_lazily = lazily
        #: For each file and name, the assignments that have been put off.
        self._put_off: dict[tuple[ParsedCode, str], list[ast.stmt]] = {}
        self.files = {name: ParsedCode(name, cells) for name, cells in files.items()}
        # Of several uploads of a file, the last counts.
        self._scripts = {
            module_path(name): code for name, code in self.files.items() if name.endswith(".py")
        }
        self._folders = {parent for name in files for parent in PurePosixPath(name).parents}
        #: For each file, the modules of the program from which it has imported `*`.
        self._starred: dict[ParsedCode, list[ModuleType]] = {}
        #: The names that are being looked for among those modules right now.
        self._searching: set[tuple[ParsedCode, str]] = set()
        for code in self.files.values():
            self._prepare(code, folder)

    def apply_settings(self, file_name: str) -> None:
        """Run the calls, such as ``torch.set_default_dtype``, that change how a file computes.

        They may be in the file, in one that imports it, or in any that those import. The file's own
        run last, so that they prevail.
        """
        code = self.files[file_name]
        importers = [each for each in self.files.values() if code in self._imported_by(each)]
        related = [code, *importers]
        for each in related:  # The list grows on the way.
            related += [found for found in self._imported_by(each) if found not in related]
        for each in reversed(related):
            each.run(each.statements.take_settings())

    def define(self, file_name: str, name: str) -> object:
        """Run what ``name`` needs, and give its value. Raises InputError if it stays undefined."""
        code = self.files[file_name]
        if self._loads_lazily:
            self._run_lazily(code, name)
        try:
            return code.define(name)
        except InputError:
            with suppress(KeyError):
                return self._missing(code, name)
            raise

    def libraries_needed(self, file_name: str, name: str) -> list[str]:
        """The installed modules that ``name`` imports, also by way of other files. Nothing is run.

        The statements that it looks at count as taken, so the program cannot be run afterwards.
        """
        code = self.files[file_name]
        libraries = []
        for statement in code.statements.take_needed_by(name):
            for module, level in imports_in(statement):
                libraries += self._libraries_behind(module, level, code)
        return list(dict.fromkeys(libraries))

    def _libraries_behind(self, module: str, level: int, importer: ParsedCode) -> list[str]:
        """The module itself if it is a library. For a name in one of the files, what that needs."""
        owner, _, name = module.rpartition(".")
        script = self._script(owner, level, importer) if owner else None
        if script is not None:
            return self.libraries_needed(script.file_name, name)
        is_own = level > 0 or self._folder_with(module, level, importer) is not None
        return [] if is_own else [module]

    def describe(self, error: BaseException) -> str:
        """An exception, with its place in the files."""
        # Only a file that the error passed through adds a line number, so the longest text is best.
        return max((code.describe(error) for code in self.files.values()), key=len)

    def _prepare(self, code: ParsedCode, folder: Path) -> None:
        """Give a file's module its own builtins, and the ``__getattr__`` that defines names."""
        self._starred[code] = []
        given = {
            **vars(builtins),
            "__import__": partial(self._import, code),
            "__file__": str(folder / PurePosixPath(code.file_name).name),
            "display": _do_nothing,
            "get_ipython": _NoShell,
        }
        has_star_import = code.statements.statement_defining("*") is not None
        if self._loads_lazily or has_star_import:
            given = _WithFallback(given, partial(self._missing, code))
        variables = vars(code.module)
        variables["__builtins__"] = given
        variables["__getattr__"] = partial(self._attribute, module_path(code.file_name), code)
        # If a layer's module has no `__file__`, PyG skips generating code for the layer, as it does
        # in a notebook. The file's own code still finds `__file__`, among the builtins above.
        del variables["__file__"]

    def _run_lazily(self, code: ParsedCode, name: str) -> None:
        """Run what ``name`` needs, but skip loops, and put assignments off until they are read."""
        now = []
        for statement in code.statements.take_needed_by(name):
            bound = code.statements.names_bound_by(statement)
            # Reading the name of a builtin, a function or a class would never reach `_missing`.
            has_value = any(hasattr(builtins, n) or code.statements.definitions(n) for n in bound)
            if isinstance(statement, ast.Assign) and bound and not has_value:
                for each in bound:
                    self._put_off.setdefault((code, each), []).append(statement)
            elif not isinstance(statement, ast.For | ast.While):
                now.append(statement)
        code.run(now)

    def _missing(self, code: ParsedCode, name: str) -> object:
        """The value of a name that a file reads, and does not have yet. Else raises KeyError."""
        if (code, name) in self._put_off:
            code.run(self._put_off.pop((code, name)))
            return vars(code.module)[name]
        return self._from_star_imports(code, name)

    def _import(
        self,
        importer: ParsedCode,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """The ``__import__`` of one file."""
        folder = self._folder_with(name, level, importer)
        if folder is None:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        if not fromlist:  # `import a.b` binds a.
            return self._module(folder / name.partition(".")[0])
        module = self._module(folder / name.replace(".", "/"))
        if "*" in fromlist:
            return self._import_star(importer, module)
        try:
            return SimpleNamespace(**{each: getattr(module, each) for each in fromlist})
        except AttributeError as error:
            raise ImportError(str(error)) from None

    def _import_star(self, importer: ParsedCode, module: ModuleType) -> SimpleNamespace:
        """Note a `from module import *`, and give the only names that it must import at once.

        Those are the module's functions and classes that shadow builtins. Any other name is fetched
        by ``_missing`` when it is read.
        """
        self._starred[importer].append(module)
        shadowing = {}
        for code in self.files.values():
            if code.module is module:
                names = [name for name in vars(builtins) if code.statements.definitions(name)]
                shadowing = {name: getattr(module, name) for name in names}
        return SimpleNamespace(**shadowing)

    def _from_star_imports(self, code: ParsedCode, name: str) -> object:
        """The value of a name that ``code`` got by `from ... import *`. Else raises KeyError."""
        if (code, name) in self._searching:  # Two files import `*` from each other.
            raise KeyError(name)
        self._searching.add((code, name))
        try:
            for module in reversed(self._starred[code]):
                with suppress(AttributeError):
                    return vars(code.module).setdefault(name, getattr(module, name))
        finally:
            self._searching.remove((code, name))
        raise KeyError(name)

    def _module(self, path: PurePosixPath) -> ModuleType:
        """The module of the script at this path, or else one that stands for the folder."""
        if path in self._scripts:
            return self._scripts[path].module
        folder = ModuleType(path.name)
        vars(folder)["__getattr__"] = partial(self._attribute, path, None)
        return folder

    def _attribute(self, path: PurePosixPath, code: ParsedCode | None, name: str) -> object:
        """The ``__getattr__`` of a module, which defines each name on demand."""
        why = f"{path} has no {name}"
        if code is not None and not name.startswith("__"):
            try:
                return self.define(code.file_name, name)
            except InputError as error:
                why = str(error)
        if self._exists(path / name):
            return self._module(path / name)
        raise AttributeError(why)

    def _exists(self, path: PurePosixPath) -> bool:
        return path in self._scripts or path in self._folders

    def _folder_with(self, name: str, level: int, importer: ParsedCode) -> PurePosixPath | None:
        """The program's folder in which an import finds ``name``. None if it means a library."""
        relative = name.replace(".", "/")
        above = list(PurePosixPath(importer.file_name).parents)  # The nearest comes first.
        if level:  # A relative import, with `level` leading dots.
            return next(
                (each for each in above[level - 1 :] if self._exists(each / relative)), None
            )
        package = name.partition(".")[0]
        for folder in above:  # Another script beside or above the importer hides a library.
            script = self._scripts.get(folder / package)
            if script not in (None, importer) and self._exists(folder / relative):
                return folder
        # The student may have put any folder on sys.path, or the name may be that of a folder. In
        # those cases an installed library of the same name wins.
        anywhere = [*above, *sorted(self._folders)]
        found = next((each for each in anywhere if self._exists(each / relative)), None)
        return None if found is None or _is_installed(package) else found

    def _imported_by(self, code: ParsedCode) -> Iterator[ParsedCode]:
        """The program's scripts that ``code`` imports."""
        for statement in code.statements.imports():
            for name, level in imports_in(statement):
                if script := self._script(name, level, code):
                    yield script

    def _script(self, name: str, level: int, importer: ParsedCode) -> ParsedCode | None:
        """The program's script that an import names, if it names one."""
        folder = self._folder_with(name, level, importer)
        return None if folder is None else self._scripts.get(folder / name.replace(".", "/"))


def _is_installed(package: str) -> bool:
    if package in sys.modules:
        return True
    spec = find_spec(package)
    return spec is not None and spec.origin is not None


class _WithFallback(dict[str, Any]):
    """A file's builtins. ``fallback`` supplies any name that they lack, or raises KeyError."""

    def __init__(self, values: dict[str, Any], fallback: Callable[[str], object]) -> None:
        super().__init__(values)
        self._fallback = fallback

    def __missing__(self, name: str) -> object:
        return self._fallback(name)


def _do_nothing(*arguments: Any, **keywords: Any) -> None:
    """Stands for what only a notebook can show or run."""


class _NoShell:
    """Stands for IPython, so that a magic or a shell escape inside a function does nothing."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return _do_nothing
