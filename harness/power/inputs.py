"""Turns the graphs that a user hands to ``expressivity`` into named sets to compare.

They may come as files, sequences or data sets. With none given, the sets are the *ladder*: built-in
pairs, in *rungs* that need ever stronger tests to tell them apart.

Throughout, ``labels`` names the node attribute to keep: True takes ``x`` or else ``label``, and
False keeps none. ``max_memory`` is the gigabytes that the graphs of a file may take.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection, Packed, pack, read_graphs
from gnncheck.reference.graphs.convert import as_graph
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.palette import number_rows


@dataclass(frozen=True, eq=False)
class GraphSet:
    """Graphs to compare in pairs (1 with 2, 3 with 4, ...), or all against all.

    Attributes:
        packed: all the graphs, in compact form. It has only their edges and node labels.
        users_graphs: the user's own objects, with all their arrays. None for a file.
        targets: the number of each graph's class in a labelled data set.
        pair_names: what the built-in pairs are called.
    """

    name: str
    packed: Packed
    in_pairs: bool
    users_graphs: Sequence[Any] | None = None
    targets: Array | None = None
    pair_names: Sequence[str] = field(default=())

    def __post_init__(self) -> None:
        if not len(self.packed):
            raise InputError(f"{self.name} holds no graphs")
        if self.in_pairs and len(self.packed) % 2:
            raise InputError(
                f"{self.name} holds an odd number of graphs, {len(self.packed)}, so its last has "
                "no partner. To compare all against all, use --graphs"
            )

    def comparison_groups(self) -> Array:
        """A number for each graph. Two graphs are compared if their numbers are equal."""
        count = len(self.packed)
        return np.arange(count) // 2 if self.in_pairs else np.zeros(count, np.int64)

    def graph(self, index: int) -> Graph:
        """One graph with its own arrays, and the numbers of its labels, if any, as ``label``."""
        if self.users_graphs is None or isinstance(self.users_graphs[index], str | bytes):
            return self.packed[index]
        graph = as_graph(self.users_graphs[index])
        if self.packed.labels is None:
            return graph
        start, stop = self.packed.node_starts[index : index + 2]
        return graph.with_node(label=self.packed.labels[start:stop])


def pair_sets(pairs: Any, labels: str | bool, max_memory: float) -> list[GraphSet]:
    """The sets of pairs in a file, several files, a sequence, or a mapping of names to those."""
    return [_pair_set(str(name), source, labels, max_memory) for name, source in _named(pairs)]


def _named(pairs: Any) -> Iterable[tuple[Any, Any]]:
    """Each set's name, with its file or its sequence of pairs."""
    if isinstance(pairs, Mapping):
        return pairs.items()
    items = [pairs] if _is_path(pairs) else _listed(pairs, "pairs")
    are_files = bool(items) and all(map(_is_path, items))
    if not are_files:
        return [("pairs", items)]

    # A file goes by its name alone, unless another has that name too.
    uses = Counter(Path(path).name for path in items)
    named = []
    for path in items:
        name = Path(path).name
        named.append((name if uses[name] == 1 else path, path))
    return named


def _pair_set(name: str, source: Any, labels: str | bool, max_memory: float) -> GraphSet:
    if _is_path(source):
        return GraphSet(name, read_graphs(source, max_memory), in_pairs=True)
    pairs = _listed(source, name)
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{name}: item {number} is not a pair (g, h) of graphs")
    graphs = [graph for pair in pairs for graph in pair]
    return GraphSet(name, Collection.of(graphs, labels), in_pairs=True, users_graphs=graphs)


def graph_set(source: Any, labels: str | bool, classes: Any, max_memory: float) -> GraphSet:
    """A set to compare all against all, from a file or any sequence of graphs.

    ``classes`` is a file or a sequence with each graph's class. It defaults to their own ``y``.
    """
    graphs = None
    if _is_path(source):
        name = Path(source).name
        packed = read_graphs(source, max_memory)
    elif isinstance(source, Packed):
        name = "graphs"
        packed = pack(source, labels)
    else:
        name = str(getattr(source, "name", "graphs"))
        graphs = _listed(source, "graphs")
        packed = Collection.of(graphs, labels)

    if classes is None:
        targets = _own_classes(graphs or [])
    else:
        values = _read_classes(Path(classes)) if _is_path(classes) else _listed(classes, "classes")
        if len(values) != len(packed):
            raise InputError(
                f"{name} holds {len(packed)} graphs, but there are {len(values)} classes: "
                "give one for each graph, with no header"
            )
        targets = number_rows(np.fromiter(values, object))
    return GraphSet(name, packed, in_pairs=False, users_graphs=graphs, targets=targets)


def ladder_sets() -> list[GraphSet]:
    """One set of built-in pairs for each rung, from the easiest up."""
    from gnncheck.generators.ladder import ladder

    sets = []
    for rung, pairs in ladder().items():
        graphs = [graph for pair in pairs.values() for graph in pair]
        packed = Collection.of(graphs)
        sets.append(
            GraphSet(rung, packed, in_pairs=True, users_graphs=graphs, pair_names=list(pairs))
        )
    return sets


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _listed(values: Any, name: str) -> list[Any]:
    """The sequence as a list. Anything else raises an InputError that calls it ``name``."""
    is_one_graph = isinstance(values, Graph) or hasattr(values, "is_directed")
    # A PyG data set is iterable only through indexing.
    is_sequence = isinstance(values, Iterable) or hasattr(values, "__getitem__")
    if is_one_graph or not is_sequence:
        raise InputError(f"{name} must be a file or a sequence, got a {type(values).__name__}")
    return list(values)


def _read_classes(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    classes = [line.strip() for line in lines if line.strip()]
    rows = [re.findall(r"[^,;|\s]+", line) for line in classes]
    columns = list(zip(*rows, strict=False))
    # A whole line is taken as the class. So a column of ids would put each graph in its own class.
    if len(columns) > 1 and any(len(set(column)) == len(rows) for column in columns):
        raise InputError(
            f"{path} has several columns, as in {classes[0][:40]!r}, and one differs on every "
            "line: give only the class of each graph, one a line"
        )
    return classes


def _own_classes(graphs: Sequence[Any]) -> Array | None:
    """Each graph's class number from its ``y``. None if ``y`` is missing or is not a class."""
    found = [_y(graph) for graph in graphs]
    if len(found) < 2 or any(y is None for y in found):
        return None
    rows = [np.array(y.tolist() if hasattr(y, "tolist") else y) for y in found]
    have_one_shape = len({y.shape for y in rows}) == 1
    is_one_row = rows[0].ndim == 0 or len(rows[0]) == 1  # And not one for each node, say.
    if not have_one_shape or not is_one_row:
        return None
    targets = np.array(rows)
    has_fractions = targets.dtype.kind == "f" and (np.nan_to_num(targets) % 1).any()
    return None if has_fractions else number_rows(targets)


def _y(graph: Any) -> Any:
    if isinstance(graph, Graph):
        return graph.whole.get("y")
    is_networkx = hasattr(graph, "is_multigraph")
    if is_networkx:
        return graph.graph.get("y")
    return getattr(graph, "y", None)
