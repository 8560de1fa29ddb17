"""Finds the state dict that fits a model in a checkpoint as training saved it, and loads it.

A checkpoint may nest its weights, as in ``{"epoch": 3, "model": {"module.lin.weight": ...}}``.
Here a *table* is any mapping from names to tensors inside it. A state dict is a table, or those
entries of a table that share a prefix, such as ``module.``.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn.parameter import is_lazy

from gnncheck.loading.checkpoint_files import no_state_dict, read_checkpoint
from gnncheck.reference.errors import InputError, listing

#: What ``torch.compile`` puts into the names of a module, at any depth.
_COMPILED = "_orig_mod."
#: The search for tables stops after this many dicts and lists.
_MOST_CONTAINERS = 100_000
#: How many characters of torch's error to show. That error may list every weight.
_SHOWN_CHARACTERS = 400


class LoadedWeights(NamedTuple):
    """Python code for the state dict that was loaded, and what the user should be told of it."""

    code: str
    notes: list[str]


class _StateDict(NamedTuple):
    """The entries of one table in a checkpoint whose names start with ``prefix``.

    Attributes:
        keys: what leads from the top of the checkpoint to the table.
    """

    keys: tuple[Any, ...]
    table: Mapping[str, Any]
    prefix: str = ""

    @property
    def name(self) -> str:
        """As in ``--weights FILE:NAME``."""
        return ".".join([*map(str, self.keys), self.prefix]).strip(".")

    def stored_names(self) -> dict[str, str]:
        """For each name without its prefix, the name in the table."""
        return {
            _uncompiled(name).removeprefix(self.prefix): name
            for name in self.table
            if _uncompiled(name).startswith(self.prefix)
        }


class _Wanted:
    """The weights that a model has, for which a state dict must supply values."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.weights = model.state_dict(keep_vars=True)
        self._own_names = {_uncompiled(name): name for name in self.weights}
        by_memory: dict[Hashable, list[str]] = defaultdict(list)
        for name, weight in self.weights.items():
            by_memory[_memory_of(weight)].append(name)
        #: All the names of each weight. A weight that layers share has several.
        self._aliases = list(by_memory.values())

    def sources_in(self, state: _StateDict) -> dict[str, str]:
        """Maps the model's name for each weight to the name that it has in the table."""
        sources = {
            self._own_names.get(name, name): stored for name, stored in state.stored_names().items()
        }
        # safetensors stores a shared weight under just one of its names.
        for names in self._aliases:
            present = [name for name in names if name in sources]
            if present:
                for name in names:
                    sources.setdefault(name, sources[present[0]])
        return sources

    def states_in(self, whole_table: _StateDict) -> Iterator[_StateDict]:
        """The state dicts in the table that have every weight of the model, one for each prefix."""
        if not self.weights:
            return
        # Any such prefix must stand before the name of the model's first weight.
        first_names = [_uncompiled(name) for name in self._aliases[0]]
        prefixes = [
            stored.removesuffix(name)
            for stored in map(_uncompiled, whole_table.table)
            for name in first_names
            if stored == name or stored.endswith(f".{name}")
        ]
        for prefix in dict.fromkeys(prefixes):
            state = whole_table._replace(prefix=prefix)
            if self.sources_in(state).keys() >= self.weights.keys():
                yield state

    def fits(self, state: _StateDict) -> bool:
        """Whether it has just these weights, in these shapes."""
        sources = self.sources_in(state)
        if sources.keys() != self.weights.keys():
            return False
        return all(
            getattr(state.table[sources[name]], "shape", None) == weight.shape
            for name, weight in self.weights.items()
            if _has_shape(weight)
        )

    def count_found_in(self, state: _StateDict) -> int:
        return len(self._own_names.keys() & state.table.keys())


def load_weights(model: Any, source: Path | str) -> LoadedWeights:
    """Load the state dict in ``FILE`` that fits the model, or the one named as ``FILE:NAME``."""
    if not isinstance(model, torch.nn.Module):
        raise InputError("--weights needs a target that is a module or a method of one")
    path, name = _file_and_name(str(source))
    checkpoint = read_checkpoint(path)
    wanted = _Wanted(model)
    chosen, *others = _candidates(checkpoint.content, wanted, path, name)

    weights = chosen.table
    code = checkpoint.code + "".join(f"[{key!r}]" for key in chosen.keys)
    sources = wanted.sources_in(chosen)
    if any(model_name != stored for model_name, stored in sources.items()):
        weights = {model_name: chosen.table[stored] for model_name, stored in sources.items()}
        # `for saved in [...]` loads the file once, and not again for every key.
        code = f"{{key: saved[name] for saved in [{code}] for key, name in {sources!r}.items()}}"
    try:
        model.load_state_dict(weights)
    except (RuntimeError, TypeError, AttributeError) as error:
        problem = " ".join(str(error).split())[:_SHOWN_CHARACTERS]
        raise InputError(f"{path} does not fit the model: {problem}") from error

    if not others:
        return LoadedWeights(code, [])
    other_names = [state.name for state in others]
    note = (
        f"the weights are those under {chosen.name!r}, but {listing(other_names)} "
        f"would fit too: choose with --weights {path}:{other_names[0]}"
    )
    return LoadedWeights(code, [note])


def _candidates(content: Any, wanted: _Wanted, path: Path, name: str) -> Sequence[_StateDict]:
    """The state dicts that fit the model, or else the nearest one, whose loading will say why."""
    tables = list(_tables_in(content))
    if not tables:
        raise no_state_dict(path, "it holds no table of tensors")
    states = [state for table in tables for state in wanted.states_in(table)]
    if not states:
        # Try the table with the most matching names. torch will then say what is missing, unless
        # a layer knows how to load the names that an older version of it saved.
        states = [max(tables, key=wanted.count_found_in)]
    if name:
        named = [state for state in states if f"{state.name}.".startswith(f"{name}.")]
        if not named:
            found = listing([state.name or "its top level" for state in states])
            raise InputError(f"{path} has no weights for the model under {name!r}: see {found}")
        states = named
    fitting = [state for state in states if wanted.fits(state)]
    return fitting or states[:1]


def _file_and_name(source: str) -> tuple[Path, str]:
    if Path(source).is_file():
        return Path(source), ""
    file, _, name = source.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"there is no weights file {source}")
    return Path(file), name


def _uncompiled(name: str) -> str:
    return name.replace(_COMPILED, "")


def _has_shape(weight: Any) -> bool:
    """A lazy layer's weight has none yet, and a module's extra state may be anything."""
    return isinstance(weight, torch.Tensor) and not is_lazy(weight)


def _memory_of(weight: Any) -> Hashable:
    """A key that is equal for shared weights, be they one parameter or two on one memory."""
    is_dense = _has_shape(weight) and weight.layout == torch.strided
    if is_dense and weight.data_ptr():
        return weight.data_ptr(), weight.shape, weight.stride()
    return object()


def _tables_in(content: Any) -> Iterator[_StateDict]:
    """Each mapping from names to tensors, the outermost first."""
    waiting: deque[tuple[tuple[Any, ...], Any]] = deque([((), content)])
    seen: set[int] = set()
    while waiting and len(seen) <= _MOST_CONTAINERS:
        keys, container = waiting.popleft()
        if id(container) in seen:
            continue
        seen.add(id(container))
        if _is_table(container):
            yield _StateDict(keys, container)
        for key, item in _entries_of(container):
            if isinstance(item, Mapping | list | tuple):
                waiting.append(((*keys, key), item))


def _entries_of(container: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(container, Mapping):
        yield from container.items()
    elif isinstance(container, list | tuple):
        yield from enumerate(container)


def _is_table(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    has_names = all(isinstance(key, str) for key in value)
    return has_names and any(isinstance(item, torch.Tensor) for item in value.values())
