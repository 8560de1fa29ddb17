"""Loads weights from a checkpoint as training saved it, and never runs the code pickled in it."""

import pickle
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from gnncheck.reference.errors import InputError, listing

#: All that a pickle may call. Each of these only puts data together.
_BUILDERS = {
    ("collections", "OrderedDict"),
    ("torch", "Size"),
    ("torch._utils", "_rebuild_parameter"),
    ("torch._utils", "_rebuild_sparse_tensor"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch.serialization", "_get_layout"),
}
#: What ``torch.compile`` puts into the names of a module, at any depth.
_COMPILED = "_orig_mod."
_MAX_TABLES = 100_000


class Loaded(NamedTuple):
    """Python code for the state dict that was loaded, and what the user should be told of it."""

    code: str
    notes: list[str]


class _State(NamedTuple):
    """The entries of one table in a checkpoint whose names start with ``prefix``."""

    keys: tuple[Any, ...]
    table: Mapping[str, Any]
    prefix: str = ""

    @property
    def name(self) -> str:
        return ".".join([*map(str, self.keys), self.prefix]).strip(".")

    def stored_names(self) -> dict[str, str]:
        """For each name in the model, the name in the table."""
        return {
            _plain(name).removeprefix(self.prefix): name
            for name in self.table
            if _plain(name).startswith(self.prefix)
        }


def load_weights(model: Any, source: Path | str) -> Loaded:
    """Load the state dict in ``FILE`` that fits the model, or the one named as ``FILE:NAME``."""
    if not isinstance(model, torch.nn.Module):
        raise InputError("--weights needs a target that is a module or a method of one")
    path, name = _file_and_name(str(source))
    tables = list(_tables(_read(path)))
    if not tables:
        raise _no_state_dict(path, "it holds no table of tensors")
    own = {_plain(key): key for key in model.state_dict()}
    states = [state for table in tables for state in _states_with(own, table)]
    if not states:  # torch will say what is missing, or a layer may know the older names.
        states = [max(tables, key=lambda table: len(own.keys() & table.table.keys()))]
    if name:
        named = [state for state in states if f"{state.name}.".startswith(f"{name}.")]
        if not named:
            found = listing([state.name or "its top level" for state in states])
            raise InputError(f"{path} has no weights for the model under {name!r}: see {found}")
        states = named
    first, *others = [state for state in states if _shapes_fit(model, own, state)] or states[:1]
    renamed = {own.get(key, key): stored for key, stored in first.stored_names().items()}
    code = f"torch.load({str(path)!r})" + "".join(f"[{key!r}]" for key in first.keys)
    weights = first.table
    if any(key != stored for key, stored in renamed.items()):
        weights = {key: first.table[stored] for key, stored in renamed.items()}
        code = f"{{key: saved[name] for saved in [{code}] for key, name in {renamed!r}.items()}}"
    try:
        model.load_state_dict(weights)
    except (RuntimeError, TypeError, AttributeError) as error:
        problem = " ".join(str(error).split())[:400]
        raise InputError(f"{path} does not fit the model: {problem}") from error
    if not others:
        return Loaded(code, [])
    note = (
        f"the weights are those under {first.name!r}, but {listing([s.name for s in others])} "
        f"would fit too: choose with --weights {path}:{others[0].name}"
    )
    return Loaded(code, [note])


def _file_and_name(source: str) -> tuple[Path, str]:
    if Path(source).is_file():
        return Path(source), ""
    file, _, name = source.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"there is no weights file {source}")
    return Path(file), name


def _plain(name: str) -> str:
    return name.replace(_COMPILED, "")


def _tables(stored: Any) -> Iterator[_State]:
    """Each mapping from names to tensors, the outermost first."""
    waiting: list[tuple[tuple[Any, ...], Any]] = [((), stored)]
    seen: set[int] = set()
    for keys, value in waiting:
        if id(value) in seen or len(seen) > _MAX_TABLES:
            continue
        seen.add(id(value))
        if isinstance(value, Mapping):
            has_names = all(isinstance(key, str) for key in value)
            if has_names and any(isinstance(item, torch.Tensor) for item in value.values()):
                yield _State(keys, value)
            waiting += [((*keys, key), item) for key, item in value.items() if _nests(item)]
        elif isinstance(value, list | tuple):
            waiting += [((*keys, i), item) for i, item in enumerate(value) if _nests(item)]


def _nests(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _states_with(names: Mapping[str, str], table: _State) -> Iterator[_State]:
    """The table under each prefix, such as ``module.``, that leaves it with all these names."""
    if not names:
        return
    first = next(iter(names))
    for stored in map(_plain, table.table):
        if stored == first or stored.endswith(f".{first}"):
            state = table._replace(prefix=stored.removesuffix(first))
            if state.stored_names().keys() >= names.keys():
                yield state


def _shapes_fit(model: torch.nn.Module, own: Mapping[str, str], state: _State) -> bool:
    stored, wanted = state.stored_names(), model.state_dict(keep_vars=True)
    return stored.keys() == own.keys() and all(
        getattr(state.table[stored[name]], "shape", None) == wanted[key].shape
        for name, key in own.items()
        if isinstance(wanted[key], torch.Tensor) and not torch.nn.parameter.is_lazy(wanted[key])
    )


def _read(path: Path) -> Any:
    try:
        if _is_archive_of_code(path):
            raise RuntimeError
        # Before 2.6, torch's own safe reader had ways to run code.
        if torch.__version__ >= "2.6":
            with suppress(pickle.UnpicklingError):
                return torch.load(path, map_location="cpu", weights_only=True)
        reader = SimpleNamespace(__name__=__name__, Unpickler=_DataUnpickler, load=_unpickle_data)
        return torch.load(path, map_location="cpu", weights_only=False, pickle_module=reader)
    except ImportError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except Exception as error:
        raise _no_state_dict(path, type(error).__name__) from error


def _is_archive_of_code(path: Path) -> bool:
    """Whether it is TorchScript or a tar file, which torch would read without our unpickler."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return tarfile.is_tarfile(path)
        file.seek(0)
        # torch's own reader, since another might see other entries in a crafted file.
        entries = torch._C.PyTorchFileReader(file).get_all_records()
        return "constants.pkl" in entries


def _no_state_dict(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is not a plain state dict or a checkpoint with one ({why}), and loading anything "
        "else could run code. Save it with torch.save(model.state_dict(), FILE)"
    )


class _Skipped:
    """Stands in for any other class or function in a pickle, and drops all that it is given."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_Skipped":
        return self

    def _drop(self, *arguments: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _drop


class _DataUnpickler(pickle.Unpickler):
    """Reads the tensors beside such things as a config, which torch's safe reader refuses."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _BUILDERS:
            return super().find_class(module, name)
        return type("Skipped", (_Skipped,), {})  # A new class, since a pickle can edit it.


def _unpickle_data(file: Any, **options: Any) -> Any:
    return _DataUnpickler(file, **options).load()
