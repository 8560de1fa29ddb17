"""Proposes specs for a model from one real call of it.

There are three steps. The rules give each leaf of the call its field, which makes a spec. By that
spec, the user's graphs are rebuilt from the arrays. Then the ranges of the fields are fitted to
those graphs. Where the first proposal does not work, the same steps run under other assumptions.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from gnncheck.generators.spec import nesting
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Padded
from gnncheck.generators.spec.nesting import Columns, Given, PerGraph, PygData
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.example.fitting import fitted
from gnncheck.inference.example.graph_lists import find_graph_lists, is_list_of_data, sizes_differ
from gnncheck.inference.example.graphs import read_graphs
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL, Example, RunModel, class_name
from gnncheck.inference.example.placeholders import marked_if_placeholder
from gnncheck.inference.example.rules import KnownNodes, Nodes, read_leaves
from gnncheck.inference.example.structure import Structure
from gnncheck.inference.example.watching import Watcher
from gnncheck.inference.unfinished import reporting_bugs
from gnncheck.options import CallOptions
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph

#: Of a list with an item for each graph, at most this many are read.
_MAX_ITEMS = 256
#: The argument that holds the user's ``data=``, which is read as an example with one list.
DATA_ARGUMENT = "graphs"
#: Of several graphs, the rules read the one whose longest axis is nearest to this. It is then
#: unlikely to equal a width by chance, and still quick to run.
_IDEAL_LENGTH = 50
_MAY_BE_SNAPSHOTS = (
    "The items of the example's lists were read as graphs, but may be snapshots of one. "
    "Give an example whose graphs differ in size, or edit the spec."
)


class Proposal(NamedTuple):
    """A spec, with the leaves that it was read from and the structure that they describe."""

    spec: Spec
    example: Example
    structure: Structure


class Reader:
    """Proposes readings of one call. The ``further`` calls only add their graphs, where they fit.

    ``run`` calls a copy of the model on arguments by name.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        options: CallOptions,
        run: RunModel,
        further: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self._arguments, self.run, self._further = arguments, run, further
        self._declared = dict(options.get("inputs") or {})
        if positions := options.get("positions"):
            self._declared.setdefault(positions, "positions")
        self._lists = find_graph_lists(arguments)

    def likeliest(self) -> Proposal:
        """The first proposal to try. Raises InputError if the call makes no sense."""
        try:
            return self._read(self._declared, self._lists, "first")
        except InputError:
            # What makes no sense with the nodes first may have them last, as point clouds do.
            with suppress(InputError):
                reading = self._read(self._declared, self._lists, "last")
                if not reading.spec.has_edges:
                    return reading
            raise

    def with_nodes_at(self, places: KnownNodes) -> Proposal:
        """The proposal with the nodes at these places, which calls with renumbered nodes showed."""
        return self._read(self._declared, self._lists, places)

    def fallbacks(self, likeliest: Spec) -> Iterator[Proposal]:
        """Other proposals, for a model that raises on the likeliest, or runs at only one size."""
        is_padded = any(isinstance(field.layout, Padded) for field in likeliest.fields)
        with suppress(InputError):
            if _are_plain_lists(self._lists):  # Their items may belong to one graph after all.
                yield self._read(self._declared, lists=[], nodes="first")
            elif not self._lists and not likeliest.has_edges:  # It may be [B, F, N].
                yield self._read(self._declared, lists=[], nodes="last")
            elif is_padded:  # [K, N, N] may be K matrices of one graph, and not K graphs.
                yield self._read(self._declared, self._lists, nodes="of one graph")
        for name in _may_be_constant(likeliest):
            with suppress(InputError):
                yield self._read({name: "constant", **self._declared}, self._lists, nodes="first")

    def _read(self, declared: Mapping[str, Any], lists: Sequence[Any], nodes: Nodes) -> Proposal:
        """Read the call afresh, under one set of assumptions.

        ``declared`` has roles by path or name, ``lists`` are the lists taken to have an item for
        each graph, and ``nodes`` says where to look for the node axes.
        """
        examples = _one_for_each_graph(self._arguments, declared, lists)
        example = max(examples, key=_ease_of_reading)
        if not any(leaf.shape for leaf in example.leaves):
            raise InputError(
                f"the example holds no tensor that could describe a graph. {ADVICE_TO_USE_CALL}"
            )
        _mark_varying_axes(example, examples)
        for call in self._further:
            others = _one_for_each_graph(call, declared, find_graph_lists(call) if lists else [])
            examples += [other for other in others if _paths(other) == _paths(example)]

        with reporting_bugs(example.parts_by_path):
            structure = read_leaves(example, Watcher(example, self.run), nodes)
            spec = _spec_of(example, structure)
            own_fields = [each for each in declared.values() if isinstance(each, Field)]
            spec = fitted(spec, _graphs(spec, examples), own_fields)
        if _are_plain_lists(lists) and not sizes_differ(lists):
            spec = spec.doubted(_MAY_BE_SNAPSHOTS)
        return Proposal(spec, example, structure)


def _are_plain_lists(lists: Sequence[Any]) -> bool:
    """Whether there are lists of graphs, and none holds ``Data``, which would leave no doubt."""
    return bool(lists) and not any(map(is_list_of_data, lists))


def _spec_of(example: Example, structure: Structure) -> Spec:
    spec = Spec(
        inputs={name: _with_parts(part, name) for name, part in example.inputs.items()},
        node_types=tuple(structure.node_types),
        relations=tuple(structure.relations),
    )
    # A spec's `order` says what each set is sorted by: a field, by name, or an end of the edges.
    names = {path: part.name for path, part in spec.walk() if isinstance(part, Field)}
    order = {}
    for rows, key in structure.sorted_by.items():
        order[rows] = names[key.path] if isinstance(key, Leaf) else key
    return replace(spec, order=order)


def _may_be_constant(spec: Spec) -> list[str]:
    """The arguments that were read as node features but may be weights, the last first.

    With 7 nodes and features of width 7, a weight of ``[7, 4]`` seems to have a row for each node.
    That can happen only if the width of some field equals a graph's number of nodes.
    """
    widths = {width for field in spec.fields for width in field.row_shape}
    if not any(graph.num_nodes in widths for graph in spec.examples):
        return []
    of_nodes = spec.fields_of(Scalar, Level.NODE)
    return [name for name, part in reversed(list(spec.inputs.items())) if part in of_nodes]


def with_example(spec: Spec, arguments: Mapping[str, Any]) -> Spec:
    """A spec that the user gave, with the graphs and the constants of an example."""
    takes_lists = any(isinstance(part, PerGraph) for _, part in spec.walk())
    is_data = list(arguments) == [DATA_ARGUMENT]
    lists = find_graph_lists(arguments) if takes_lists or is_data else []
    examples = _one_for_each_graph(arguments, {}, lists)
    given = {leaf.path: leaf.original for leaf in examples[0].leaves}
    for name, part in examples[0].inputs.items():
        given.update({p: v.value for p, v in nesting.walk(part, name) if isinstance(v, Given)})

    spec = replace(spec, examples=tuple(_graphs(spec, examples)))

    def filled(path: str, part: Any) -> Any:
        if isinstance(part, Given):
            return replace(part, value=given.get(path, part.value))
        return marked_if_placeholder(part, spec) if isinstance(part, Field) else part

    return spec.with_inputs(filled)


def _one_for_each_graph(
    arguments: Mapping[str, Any], declared: Mapping[str, Any], lists: Sequence[Any]
) -> list[Example]:
    """The call taken apart once for each item of its ``lists`` of graphs, or else just once."""
    count = min(len(lists[0]), _MAX_ITEMS) if lists else 1
    return [Example(arguments, declared, lists, pick) for pick in range(count)]


def _paths(example: Example) -> list[str]:
    return [leaf.path for leaf in example.leaves]


def _ease_of_reading(example: Example) -> tuple[bool, int, int]:
    """A sort key. A graph is easy to read if no array is empty, and few of its sizes coincide."""
    sizes = {size for leaf in example.leaves for size in leaf.shape}
    distance_from_ideal = abs(max(sizes, default=0) - _IDEAL_LENGTH)
    return 0 not in sizes, len(sizes), -distance_from_ideal


def _mark_varying_axes(example: Example, examples: Sequence[Example]) -> None:
    """Record on each leaf of ``example`` which of its axes differ in size among ``examples``."""
    shapes = [{leaf.path: leaf.shape for leaf in each.leaves} for each in examples]
    for leaf in example.leaves:
        rank = len(leaf.shape)
        alike = [each[leaf.path] for each in shapes if len(each.get(leaf.path, ())) == rank]
        leaf.is_one_of_several = len(examples) > 1
        leaf.varying_axes = [
            axis for axis in range(rank) if len({shape[axis] for shape in alike}) > 1
        ]


def _with_parts(argument: Any, path: str) -> Any:
    """One argument in its containers, with each leaf replaced by what it was read as."""

    def part_of(path: str, leaf: Any) -> Any:
        if not isinstance(leaf, Leaf):
            return leaf
        if leaf.slices:  # A table such as (head, relation, tail) has a field for each column.
            return Columns(tuple(column.part for column in leaf.slices), leaf.slice_axis)
        return leaf.part

    return nesting.rebuilt(argument, path, part_of, _as_single_data)


def _as_single_data(part: Any) -> Any:
    """For a ``Batch``, the ``Data`` of one of its graphs. Any other part stays as it is.

    The batch is made again by collating, which also makes its ``batch`` and ``ptr``.
    """
    if not isinstance(part, PygData) or part.known_class is None:
        return part
    from torch_geometric.data import Batch, Data, HeteroData
    from torch_geometric.data.data import BaseData

    kind, items = part.known_class, part.items
    if batched := issubclass(kind, Batch):
        kind = next(k for k in kind.__mro__ if issubclass(k, BaseData) and not issubclass(k, Batch))
        made = {key for key in items if _attribute(key) in ("batch", "ptr")}
        items = {key: item for key, item in items.items() if key not in made}
    is_plain = kind in (Data, HeteroData)
    return PygData(items, "" if is_plain else class_name(kind), kind, batched)


def _attribute(key: Any) -> str:
    return str(key[1] if isinstance(key, tuple) else key)


def _graphs(spec: Spec, examples: Sequence[Example]) -> list[Graph]:
    """The graphs of the examples, read by the spec alone. Any that does not fit it is left out."""
    graphs, problem = [], None
    for example in examples:
        try:
            graphs += read_graphs(spec, _with_fields(example, spec))
        except (ValueError, LookupError) as error:
            problem = error
    if not graphs:
        raise InputError(f"the example has no graph that can be read: {problem or 'no nodes'}")
    return graphs


def _with_fields(example: Example, spec: Spec) -> list[Leaf]:
    """Copies of the example's leaves, each with its field in the spec as its ``part``."""
    by_path = dict(spec.walk())
    by_name = {field.name: field for field in spec.fields}

    def with_part(leaf: Leaf, part: Any) -> Leaf:
        # The field says where its axes are, so any axis that the rules moved goes back.
        return replace(leaf, part=part, moved_axis=None)

    leaves: list[Leaf] = []
    for leaf in example.leaves:
        # With data=, the leaf graphs[*].x may be the spec's argument x.
        attribute = leaf.path.removeprefix(f"{DATA_ARGUMENT}[*]").lstrip(".")
        part = by_path.get(leaf.path) or by_name.get(attribute)
        if isinstance(part, Columns):
            widths = [prod(field.row_shape) for field in part.items]
            columns = leaf.slices or leaf.cut(part.axis, widths)
            leaves += map(with_part, columns, part.items)
        else:
            # A Batch's `batch` says where each graph ends. The spec lacks its field, so make one.
            leaves.append(with_part(leaf, part or leaf.field_of_pyg_batch()))
    return leaves
