"""Guards the libraries that write files from compiled code, where Python raises no audit event."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from gnncheck.scripts.guard.databases import hook_sqlite
from gnncheck.scripts.guard.paths import AnyPath


class Argument(NamedTuple):
    """Where to find one argument in a call: at this position, or under this keyword."""

    position: int
    keyword: str

    def value_in(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[self.position] if self.position < len(args) else kwargs.get(self.keyword)


class Writer(NamedTuple):
    """A library function that writes to a file.

    Attributes:
        name: its dotted name within its module.
        path: the argument that names the file.
        mode: the argument, if any, that chooses between reading (the default) and writing.
    """

    name: str
    path: Argument
    mode: Argument | None = None


_READING_MODES = (None, False, "r")
#: The writers of each module, by the module's name. Positions count ``self``.
_WRITERS = {
    "torch": [
        # Behind torch.save, torch.export.save and torch.package.
        Writer("_C.PyTorchFileWriter.__init__", Argument(1, "file_name")),
        # Behind torch.jit.save and the methods of scripted and traced modules.
        Writer("_C.ScriptModule.save", Argument(1, "filename")),
        Writer("_C.ScriptModule._save_for_mobile", Argument(1, "filename")),
        Writer("_C.ScriptFunction.save", Argument(1, "filename")),
        Writer("from_file", Argument(0, "filename"), mode=Argument(1, "shared")),
    ],
    "torch.onnx": [Writer("export", Argument(2, "f"))],
    # Behind save_file and save_model, for every framework.
    "safetensors": [Writer("serialize_file", Argument(1, "filename"))],
    "h5py": [Writer("File.__init__", Argument(1, "name"), mode=Argument(2, "mode"))],
    "tables": [Writer("open_file", Argument(0, "filename"), mode=Argument(1, "mode"))],
    "dgl.data.graph_serialize": [Writer("save_graphs", Argument(0, "filename"))],
    "dgl.data.tensor_serialize": [Writer("save_tensors", Argument(0, "filename"))],
    "pyarrow.parquet": [Writer("ParquetWriter.__init__", Argument(1, "where"))],
    "pyarrow.feather": [Writer("write_feather", Argument(1, "dest"))],
    "pyarrow.csv": [Writer("write_csv", Argument(1, "output_file"))],
    "pyarrow.ipc": [
        Writer("new_file", Argument(0, "sink")),
        Writer("new_stream", Argument(0, "sink")),
    ],
    "dbm.gnu": [Writer("open", Argument(0, "filename"), mode=Argument(1, "flags"))],
}
_HOOKED_MODULES = {*_WRITERS, "sqlite3"}


class WriterHooks:
    """Has each writer call ``before_write`` first.

    It imports none of the libraries. It is an import hook, and patches each as it is imported.
    """

    def __init__(self, before_write: Callable[[AnyPath], None]) -> None:
        self._before_write = before_write

    def install(self) -> None:
        for name in _HOOKED_MODULES & sys.modules.keys():
            self._hook_module(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Let the other finders find a library, and hook it once it has been imported."""
        if name not in _HOOKED_MODULES:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            self._hook_module(module)

        vars(spec.loader)["exec_module"] = execute_and_hook
        return spec

    def _hook_module(self, module: ModuleType | None) -> None:
        if module is None:  # Its import has been blocked.
            return
        if module.__name__ == "sqlite3":
            hook_sqlite(module, self._before_write)
        for writer in _WRITERS.get(module.__name__, ()):
            *owners, attribute = writer.name.split(".")
            try:
                owner: Any = functools.reduce(getattr, owners, module)
                original = getattr(owner, attribute)
            except AttributeError:  # This version of the library has no such writer.
                continue
            hooked = self._hooked(original, writer)
            setattr(owner, attribute, hooked)
            if owner is module:
                _replace_aliases(module, attribute, original, hooked)

    def _hooked(self, original: Callable[..., Any], writer: Writer) -> Callable[..., Any]:
        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            path = writer.path.value_in(args, kwargs)
            only_reads = writer.mode and writer.mode.value_in(args, kwargs) in _READING_MODES
            if isinstance(path, str | bytes | os.PathLike) and not only_reads:
                self._before_write(path)
            return original(*args, **kwargs)

        return hooked


def _replace_aliases(home: ModuleType, attribute: str, original: object, hooked: object) -> None:
    """Put ``hooked`` in each module of the library that has imported the function by name."""
    library = home.__name__.partition(".")[0]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == library and type(module) is ModuleType:
            namespace = vars(module)
            if namespace.get(attribute) is original:
                namespace[attribute] = hooked
