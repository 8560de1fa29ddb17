"""Loads a target as it was at a git revision, in the process that holds today's version too.

Both versions have modules of the same names. So the old ones are kept apart, and take today's
places in ``sys.modules`` only while old code loads or imports something. A *target* is text that
names a model, such as ``net.py:Net(4, 16)``.
"""

import builtins
import importlib
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from gnncheck.installed import INSTALLED
from gnncheck.loading.revision_files import commit_of, lay_out, repository_of
from gnncheck.loading.targets import Target, load_target
from gnncheck.reference.errors import InputError

#: PyG writes a module for each layer, and would reuse today's for the old layer of that name.
_GENERATED = re.compile(r"_(propagate|edge_updater)$")
#: By repository and commit. Each lasts as long as the process, since old code may import later.
_revisions: dict[tuple[Path, str], "Revision"] = {}


def load_at_revision(target: str, revision: str, seed: int = 0) -> Any:
    """The model that ``target`` named at a git revision, built under ``seed``."""
    return revision_of(target, revision).load(target, seed)


def revision_of(target: str, revision: str) -> "Revision":
    """The target's repository at this revision. Each commit is written to disk only once."""
    root = repository_of(_file_of(Target.parse(target)))
    key = (root, commit_of(root, revision))
    if key not in _revisions:
        _revisions[key] = Revision(*key)
    _revisions[key].name = revision
    return _revisions[key]


def remove_revisions() -> None:
    """Delete every revision's temporary folder, for a process that will not clean up at exit."""
    while _revisions:
        _, revision = _revisions.popitem()
        revision.temporary.cleanup()


@contextmanager
def without_bytecode() -> Iterator[None]:
    """Importing leaves no ``__pycache__`` in the work tree."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _file_of(target: Target) -> Path:
    """Where the target is defined today."""
    if target.is_file:
        return Path(target.source).resolve()
    target.definition()  # This imports the target's module.
    file = getattr(sys.modules[target.source], "__file__", None)
    if file is None or file.startswith(INSTALLED):
        raise InputError(
            f"{target.source} is an installed library, and has no revisions here. "
            "To compare two versions of it, use gnncheck record"
        )
    return Path(file).resolve()


class Revision:
    """A repository's files at one commit, and the modules that were imported from them.

    Attributes:
        name: the revision as the user last wrote it, such as ``HEAD~1``, for messages.
        temporary: the temporary directory that holds the commit's files.
    """

    def __init__(self, root: Path, commit: str) -> None:
        self.name = commit[:12]
        self.temporary = tempfile.TemporaryDirectory(prefix="gnncheck-")
        self._root = root
        # The folder keeps its name, under which the repository may itself be a package.
        self._folder = Path(self.temporary.name).resolve() / (root.name or "repository")
        self._folder.mkdir()
        self._files = lay_out(root, commit, self._folder)
        self._modules: dict[str, ModuleType] = {}
        self._import_path: list[str] | None = None
        self._is_active = False

    def load(self, text: str, seed: int) -> Any:
        """Build the model that the target ``text`` names, from this revision's files."""
        target = Target.parse(text)
        file = _file_of(target)
        old_file = self._old_path(file)
        if target.is_file:
            if old_file not in self._files:
                raise InputError(f"{target.source} did not exist at {self.name}")
            text = str(old_file) + text.strip().removeprefix(target.source)
        elif self._files.isdisjoint(_package_and_module_files(old_file)):
            raise InputError(f"{target.source} did not exist at {self.name}")
        try:
            with self._active():
                return load_target(text, seed)
        except InputError as error:
            raise InputError(f"at {self.name}, {self.shown(str(error))}") from error

    def shown(self, text: str) -> str:
        """The text with each temporary path written as git would, as in ``HEAD:net.py``."""
        return text.replace(f"{self._folder}{os.sep}", f"{self.name}:")

    def _old_path(self, path: Path) -> Path:
        """Where a path of the work tree lies in the revision's folder. Other paths stay as is."""
        if not self._is_the_users(str(path)):
            return path
        return self._folder / path.resolve().relative_to(self._root)

    def _is_the_users(self, path: str) -> bool:
        """Whether the path is in the work tree, and not in a library that is installed there."""
        is_library = path.startswith(INSTALLED)
        return not is_library and Path(path).resolve().is_relative_to(self._root)

    # Changing places with today's code.

    @contextmanager
    def _active(self) -> Iterator[None]:
        """Inside the block, imports and relative paths find the old code in place of today's.

        The old modules and import path are saved at the end, for the next such block.
        """
        if self._is_active:
            yield
            return
        todays_modules, todays_path = self._take_out_modules(self._root), sys.path[:]
        sys.modules.update(self._modules)
        sys.path[:] = self._import_path or self._old_import_path()
        sys.meta_path.insert(0, self)
        # However a source file is imported, create_module is called before the file runs.
        SourceFileLoader.create_module = self._create_module  # type: ignore[method-assign,assignment]
        self._is_active = True
        try:
            here = self._old_path(Path.cwd())
            here.mkdir(parents=True, exist_ok=True)
            with chdir(here), without_bytecode():
                yield
        finally:
            self._is_active = False
            del SourceFileLoader.create_module
            sys.meta_path.remove(self)
            self._import_path, sys.path[:] = sys.path[:], todays_path
            self._modules = self._take_out_modules(self._folder, self._root)
            sys.modules.update(todays_modules)

    def _old_import_path(self) -> list[str]:
        path = [str(self._old_path(Path(entry))) if entry else entry for entry in sys.path]
        if _is_package(self._folder):
            path.insert(0, str(self._folder.parent))
        return path

    def _take_out_modules(self, *folders: Path) -> dict[str, ModuleType]:
        """Pop from ``sys.modules`` the user's modules in these folders, and PyG's for them."""
        prefixes = tuple(f"{folder}{os.sep}" for folder in folders)
        names = [
            name
            for name, module in list(sys.modules.items())
            if _is_user_code_in(prefixes, name, module)
        ]
        of_layers = tuple(f"{name}_" for name in names)
        names += [
            name for name in sys.modules if name.startswith(of_layers) and _GENERATED.search(name)
        ]
        return {name: sys.modules.pop(name) for name in dict.fromkeys(names)}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The hook for ``sys.meta_path``: redirect an import from the work tree to the old file.

        Changing ``sys.path`` is not enough for a package installed with ``pip install -e``.
        """
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        is_source = spec is not None and str(spec.origin).endswith(".py")
        if spec is None or not is_source or _is_gnncheck_or_main(name):
            return spec
        now = Path(str(spec.origin))
        is_already_old = now.is_relative_to(self._folder)
        if is_already_old or self._old_path(now) == now:
            return spec
        for file in _package_and_module_files(self._old_path(now)):
            if file.exists():
                return importlib.util.spec_from_file_location(name, file)
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    # Imports that old code makes later, inside its functions.

    def _create_module(self, spec: ModuleSpec) -> ModuleType:
        """An empty module. One from an old file gets its own ``__import__``."""
        module = ModuleType(spec.name)
        if Path(str(spec.origin)).is_relative_to(self._folder):
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._importer()}
        return module

    def _importer(self) -> Callable[..., Any]:
        """An ``__import__`` that finds the old modules, even long after the model was loaded.

        For ``importlib`` it gives a stand-in, whose ``import_module`` does the same.
        """

        def import_module(name: str, package: str | None = None) -> ModuleType:
            with self._active():
                return importlib.import_module(name, package)

        own_importlib = ModuleType("importlib")
        vars(own_importlib).update(
            import_module=import_module, __getattr__=lambda name: getattr(importlib, name)
        )

        def old_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            loaded = sys.modules.get(name)
            if not level and str(getattr(loaded, "__file__", "")).startswith(INSTALLED):
                # A library, which both versions share. This is quick enough for a forward().
                module = builtins.__import__(name, globals, locals, fromlist, level)
            else:
                with self._active():
                    module = builtins.__import__(name, globals, locals, fromlist, level)
            return own_importlib if module is importlib else module

        return old_import


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _package_and_module_files(file: Path) -> list[Path]:
    """Both ``net/__init__.py`` and ``net.py``, given either: one may have become the other."""
    stem = file.parent if file.name == "__init__.py" else file.with_suffix("")
    return [stem / "__init__.py", stem.with_name(f"{stem.name}.py")]


def _is_gnncheck_or_main(name: str) -> bool:
    return name.partition(".")[0] in ("gnncheck", "__main__", "__mp_main__")


def _is_user_code_in(folders: tuple[str, ...], name: str, module: Any) -> bool:
    """Whether a module is the user's Python code, from one of these folders.

    A compiled extension does not count, since it cannot be loaded twice.
    """
    if not issubclass(type(module), ModuleType):
        return False
    # Asking a lazy module for an attribute in the usual way would run its code.
    attributes = object.__getattribute__(module, "__dict__")
    file = attributes.get("__file__")
    if file is None:  # A folder with no __init__.py is a package too.
        file = next(iter(getattr(attributes.get("__path__"), "_path", ())), None)
    elif not str(file).endswith(".py"):
        return False
    if not isinstance(file, str) or file.startswith(INSTALLED) or _is_gnncheck_or_main(name):
        return False
    return file.startswith(folders) or os.path.realpath(file).startswith(folders)
