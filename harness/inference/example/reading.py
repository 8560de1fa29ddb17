"""From one real call to a spec: read each leaf, then the graphs, and fit the spec to them.

A leaf is one tensor or integer of the call. To read it is to decide which field it is, and to store
that in ``leaf.part``. The frame is the nodes, edges and graphs that the leaves describe.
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

#: Of a list with an item for each graph, so many are read.
_MAX_ITEMS = 256
#: An empty axis shows nothing, and counts against a graph as much as so many coinciding sizes.
_COST_OF_AN_EMPTY_AXIS = 9
#: An axis of about this length is seldom a width too, and is still quick to run.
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
    """Proposes readings of one call. The ``further`` calls add their graphs, where they fit."""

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
        """The proposal that has the nodes where trials of renumbering have shown them."""
        return self._read(self._declared, self._lists, places)

    def fallbacks(self, likeliest: Spec) -> Iterator[Proposal]:
        """Other readings, for when the likeliest runs at one size at most and no symmetry helps."""
        with suppress(InputError):
            if _are_plain_lists(self._lists):  # Their items may belong to one graph after all.
                yield self._read(self._declared, lists=[], nodes="first")
            elif not self._lists and not likeliest.has_edges:
                yield self._read(self._declared, lists=[], nodes="last")
            elif any(isinstance(field.layout, Padded) for field in likeliest.fields):
                yield self._read(self._declared, self._lists, "of one graph")
        for name in _may_be_constant(likeliest):
            with suppress(InputError):
                yield self._read({name: "constant", **self._declared}, self._lists, "first")

    def _read(self, declared: Mapping[str, Any], lists: Sequence[Any], nodes: Nodes) -> Proposal:
        """Read the call afresh, under one set of assumptions.

        ``declared`` has roles by path or name, ``lists`` are the lists taken to have an item for
        each graph, and ``nodes`` says where to look for the node axes.
        """
        examples = _one_for_each_graph(self._arguments, declared, lists)
        example = max(examples, key=_clarity)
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
    names = {path: part.name for path, part in spec.walk() if isinstance(part, Field)}
    order = {}
    for rows, key in structure.sorted_by.items():
        order[rows] = names[key.path] if isinstance(key, Leaf) else key
    return replace(spec, order=order)


def _may_be_constant(spec: Spec) -> list[str]:
    """The arguments that were read as node features but may be weights, the last first.

    With as many features as nodes, a matrix of weights seems to have a row for each node.
    """
    widths = {width for field in spec.fields for width in field.row_shape}
    if not any(graph.num_nodes in widths for graph in spec.examples):
        return []
    of_nodes = spec.fields_of(Scalar, Level.NODE)
    return [name for name, part in reversed(list(spec.inputs.items())) if part in of_nodes]


def with_example(spec: Spec, arguments: Mapping[str, Any]) -> Spec:
    """A spec that the user gave, with the graphs and the constants of an example."""
    listed = {path for path, part in spec.walk() if isinstance(part, PerGraph)}
    lists = find_graph_lists(arguments) if listed or list(arguments) == ["graphs"] else []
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


def _clarity(example: Example) -> tuple[int, int]:
    """A sort key: the graph in which the fewest sizes coincide is the easiest to read."""
    sizes = {size for leaf in example.leaves for size in leaf.shape}
    distinct = len(sizes)
    if 0 in sizes:
        distinct -= _COST_OF_AN_EMPTY_AXIS
    return distinct, -abs(max(sizes, default=0) - _IDEAL_LENGTH)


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


def _with_parts(part: Any, path: str) -> Any:
    """The nesting with each leaf's field in its place."""

    def field_of(path: str, leaf: Any) -> Any:
        if not isinstance(leaf, Leaf):
            return leaf
        if leaf.slices:
            return Columns(tuple(line.part for line in leaf.slices), leaf.slice_axis)
        return leaf.part

    return nesting.rebuilt(part, path, field_of, _as_single_data)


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
    """The example's leaves, each with its field in the spec."""
    by_path = dict(spec.walk())
    by_name = {field.name: field for field in spec.fields}
    leaves = []
    for leaf in example.leaves:
        # The attributes of the user's data may be handed to the model one by one.
        in_pyg_data = leaf.path.removeprefix("graphs[*]").lstrip(".")
        part = by_path.get(leaf.path) or by_name.get(in_pyg_data)
        if isinstance(part, Columns):
            lines = leaf.slices or leaf.cut(part.axis, [prod(f.row_shape) for f in part.items])
            leaves += [
                replace(line, part=f, moved_axis=None)
                for line, f in zip(lines, part.items, strict=True)
            ]
        else:
            leaves.append(replace(leaf, part=part or leaf.field_of_pyg_batch(), moved_axis=None))
    return leaves
