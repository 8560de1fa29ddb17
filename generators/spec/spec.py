"""The ``Spec``: a full description of what a model takes and gives, and of the graphs it is for.

The user writes one, or gnncheck infers it. Each array is described by a ``Field``, and arguments
may nest fields in containers. All else follows from the spec: how to make inputs (its ``schema``),
whether graphs can share a call (its ``batching``), and how it prints and is saved.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from gnncheck.generators.domain import Domain
from gnncheck.generators.features import Feature
from gnncheck.generators.fixed_graph import Variations
from gnncheck.generators.node_types import IS_SEED
from gnncheck.generators.notation import SAVED, Notated, as_plain, from_plain
from gnncheck.generators.spec import nesting
from gnncheck.generators.spec.batch import GraphBatch, Level
from gnncheck.generators.spec.field import MAX_WIDTH, Field
from gnncheck.generators.spec.layouts import Listed, Padded, Single
from gnncheck.generators.spec.nesting import PerGraph, PygData
from gnncheck.generators.spec.never_all import NeverAll, rows_that_count
from gnncheck.generators.spec.printing import part_in_words, spec_as_code
from gnncheck.generators.spec.schema import Schema
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point
from gnncheck.generators.spec.structure_kinds import Ends, OwnNodes, Seeds
from gnncheck.generators.spec.value_kinds import Drawn, Ref, Scalar
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

#: The version of the form in which a spec is saved.
FORMAT = 1


def output_path(name: str | int) -> str:
    """The path of an output that is named by its path, its key or its place."""
    is_path = name == "output" or str(name).startswith(("output[", "output."))
    return str(name) if is_path else f"output[{name!r}]"


class Batching(StrEnum):
    """How several graphs go into one call."""

    NONE = "none"
    JOINED = "joined"  # As one disconnected graph: the model is not told where each ends.
    EQUAL_SIZES = "equal sizes"
    ANY_SIZES = "any sizes"


@dataclass(frozen=True, kw_only=True, repr=False)
class Spec(Notated):
    """What a model takes and gives. It prints as code that can be edited and pasted.

    Attributes:
        inputs: for each argument a ``Field``, a ``Constant``, or a container of them.
        outputs: a ``Field`` for each output that is compared, by its path, such as ``output[0]``,
            or by its key in the dict that the model returns. If empty, they are inferred.
        positional: how many of the first arguments are passed by position.
        data: the PyG ``Data`` that ``Attribute`` inputs are read from.
        domain: the graphs that the model is meant for.
        extent: the sizes and degrees in the user's examples. Raising beyond them is no failure.
        node_types, relations: of a typed graph. A relation starts and ends with a node type.
        order: for a set whose rows must be sorted, the array to sort by. Edges can also be sorted
            by ``"source"`` or ``"target"``, or by both, as in ``"target, source"``. An order that
            ``edge_order`` may give up is ``"by source"``, ``"by target"``,
            ``"by source and target"``, ``"by target and source"``, ``"in pairs"`` or
            ``"in halves"``.
        batches: a ``Batching``, if the model allows less than its inputs suggest.
        examples: the user's own graphs. They are tried, and new ones are made like them.
        doubt: why inference may have misread the call as a whole. It makes a failure inconclusive.
    """

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Field] = dataclasses.field(default_factory=dict)
    positional: int = 0
    data: PygData | None = None
    domain: Domain = Domain()  # noqa: RUF009
    extent: Domain | None = None
    node_types: tuple[str, ...] = ()
    relations: tuple[tuple[str, ...], ...] = ()
    order: Mapping[str, str] = dataclasses.field(default_factory=dict)
    batches: str | None = None
    examples: Sequence[Graph] = dataclasses.field(default=(), compare=False)
    doubt: str = dataclasses.field(default="", compare=False, metadata=SAVED)

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping) or not isinstance(self.outputs, Mapping):
            raise InputError("the inputs and outputs of a Spec are dicts of Fields")
        if self.batches not in (None, *Batching):
            choices = ", ".join(repr(each.value) for each in Batching)
            raise InputError(f"batches must be one of {choices}")
        outputs = {}
        for path, field in self.outputs.items():
            if not isinstance(field, Field):
                raise InputError(f"the output {path} must be a Field, got {field!r}")
            outputs[output_path(path)] = field
        object.__setattr__(self, "outputs", outputs)
        self._name_fields()

    def _name_fields(self) -> None:
        """Give each field the name under which a ``Graph`` holds its array."""
        data_paths = [path for path, part in self.walk() if isinstance(part, PygData)]

        def name_for(path: str) -> str:
            """The path, or for an array of the only ``Data`` its plain name: x for data.x."""
            if len(data_paths) != 1:
                return path
            [data_path] = data_paths
            plain = path.removeprefix(data_path).lstrip(".")
            # The spec's own `data` has an empty path, and arguments are read from it by name.
            is_argument = data_path != ""
            is_taken = is_argument and plain in self.inputs
            return path if is_taken else plain

        def named(path: str, leaf: Any) -> Any:
            nesting.require_leaf(path, leaf)
            if not isinstance(leaf, Field) or leaf.name:
                return leaf
            if prod(leaf.row_shape) > MAX_WIDTH:
                raise InputError(f"{path} has over {MAX_WIDTH} values in a row")
            return replace(leaf, name=name_for(path))

        inputs, data = self._rebuilt(named)
        object.__setattr__(self, "inputs", inputs)
        object.__setattr__(self, "data", data)

    def _rebuilt(self, change: Callable[[str, Any], Any]) -> tuple[dict[str, Any], Any]:
        inputs = {name: nesting.rebuilt(part, name, change) for name, part in self.inputs.items()}
        data = None if self.data is None else nesting.rebuilt(self.data, "", change)
        return inputs, data

    def with_inputs(self, change: Callable[[str, Any], Any]) -> "Spec":
        """A copy with ``change(path, leaf)`` in place of each field and constant."""
        inputs, data = self._rebuilt(change)
        return replace(self, inputs=inputs, data=data)

    def walk(self) -> Iterator[tuple[str, Any]]:
        """Every part of the inputs, containers too, with its path."""
        for name, part in self.inputs.items():
            yield from nesting.walk(part, name)
        if self.data is not None:
            yield from nesting.walk(self.data, "")

    @cached_property
    def fields(self) -> list[Field]:
        """The fields of the inputs, however they are nested."""
        return [part for _, part in self.walk() if isinstance(part, Field)]

    def fields_of(self, kind: type, rows: str | None = None) -> list[Field]:
        """The input fields of one kind, and with these rows if they are given."""
        of_kind = [field for field in self.fields if isinstance(field.kind, kind)]
        return [field for field in of_kind if rows is None or field.rows == rows]

    @cached_property
    def points(self) -> list[Field]:
        """The nodes' positions: the fields of kind ``Point``, or else the only one that may be."""
        if points := self.fields_of(Point, Level.NODE):
            return points
        spatial = [field for field in self.fields_of(Scalar, Level.NODE) if field.could_be_spatial]
        return spatial if len(spatial) == 1 else []

    @property
    def doubts(self) -> list[str]:
        """For each guess that may be wrong, the other reading and the option that settles it.

        While there are any, a law that fails is only inconclusive.
        """
        parts = [*(part for _, part in self.walk()), *self.outputs.values()]
        guesses = [getattr(part, "guess", None) for part in parts]
        doubts = [*(guess.doubt for guess in guesses if guess), self.doubt]
        return [doubt for doubt in dict.fromkeys(doubts) if doubt]  # Each once, in order.

    def doubted(self, doubt: str) -> "Spec":
        """A copy with one more doubt about the call as a whole."""
        return replace(self, doubt=f"{self.doubt} {doubt}".strip())

    @property
    def is_heterogeneous(self) -> bool:
        return len(self.node_types) > 1 or len(self.relations) > 1

    @property
    def has_edges(self) -> bool:
        """Whether the model is told which nodes are neighbours."""
        return any(field.kind.shows_edges and field.rows != Level.QUERY for field in self.fields)

    @property
    def has_free_edges(self) -> bool:
        """Whether any edges will do. They will not if they must join the atoms within a cutoff."""
        space = self.schema.space
        return self.has_edges and (space is None or space.radius is None)

    @property
    def marks_graphs(self) -> bool:
        """Whether an argument has no other use than to say where each graph ends."""
        return any(field.kind.marks_graphs for field in self.fields)

    @cached_property
    def batching(self) -> Batching:
        """How several graphs go into one call: as stated, or else as the inputs suggest."""
        if self.batches is not None:
            return Batching(self.batches)
        for _, part in self.walk():
            if isinstance(part, PerGraph) or (isinstance(part, PygData) and part.batched):
                return Batching.ANY_SIZES
        layouts = {type(field.layout) for field in self.fields}
        if Single in layouts:
            return Batching.NONE
        if Padded in layouts:
            return Batching.ANY_SIZES if self.marks_graphs else Batching.EQUAL_SIZES
        if self.fields_of(Drawn, Level.PAIR):
            return Batching.NONE  # Nothing says what lies between two graphs.
        if self.marks_graphs or Listed in layouts:
            return Batching.ANY_SIZES
        return Batching.JOINED if self._union_is_an_input() else Batching.NONE

    @property
    def is_of_one_unbatched_graph(self) -> bool:
        """Whether the example is one graph, and no argument could say where a second begins."""
        return self.batching is Batching.JOINED and len(self.examples) == 1

    def _union_is_an_input(self) -> bool:
        """Whether two graphs side by side are a valid input, for a model that takes only one."""
        # The union would need one value for the graph, and would have two.
        if any(field.rows == Level.GRAPH for field in self.fields):
            return False
        # The model could not tell from where the second graph's indices count.
        if any(isinstance(field.kind, Ref) and field.kind.local for field in self.fields):
            return False
        # End to end, two lists of events that are sorted by time no longer are.
        if any(field.name in self.order.values() for field in self.fields_of(Drawn)):
            return False
        domain = self.domain
        has_room_for_two = domain.max_nodes is None or 2 * domain.min_nodes <= domain.max_nodes
        return has_room_for_two and not domain.connected

    @cached_property
    def _type_numbers(self) -> dict[Any, int]:
        """Node types and relations are each numbered from 0."""
        numbered = [*enumerate(self.node_types), *enumerate(self.relations)]
        return {name: number for number, name in numbered}

    def batch(self, graphs: Sequence[Graph]) -> GraphBatch:
        """These graphs as the graphs of one call."""
        return GraphBatch(graphs, self._type_numbers)

    @cached_property
    def schema(self) -> Schema:
        """What a graph must carry to be an input, and how to make such graphs."""
        arrays = {}  # Two fields may read one array.
        for field in self.fields:
            for array in field.kind.features(field, self.batch(self.examples)):
                arrays[array.rows, array.name] = array
        queries = self.fields_of(Ends, Level.QUERY)
        query_types = None
        if queries and queries[0].type:
            query_types = self._end_types(queries[0].type)
        order = self.order
        if self.fields_of(Seeds):  # A sampled subgraph lists its seed nodes first.
            order = {"node": IS_SEED, **order}
        return Schema(
            tuple(arrays.values()),
            self.domain,
            num_node_types=len(self.node_types),
            relations=tuple(self._end_types(relation) for relation in self.relations),
            has_queries=bool(queries),
            query_types=query_types,
            order=order,
            never_all=list(self._never_all(arrays)),
            examples=self.examples,
            space=Space.of(self.fields),
            variations=self._variations(),
        )

    def _never_all(self, arrays: Mapping[tuple[str, str], Any]) -> Iterator[NeverAll]:
        """A rule for each value in a field's ``never_all``. ``arrays`` is by rows and name."""
        for field in self.fields:
            feature = arrays.get((rows_that_count(field), field.name))
            if isinstance(feature, Feature):
                for value in field.never_all:
                    yield NeverAll(feature, value, self._type_numbers.get(field.row_set.type))

    def _variations(self) -> Variations | None:
        """For a model that is made for one graph, the ways in which that graph may be varied."""
        for field in self.fields:
            if isinstance(field.kind, OwnNodes) and self.examples:
                return Variations(self.examples[0], field.kind.holds_graph)
        return None

    def _end_types(self, relation: Sequence[str]) -> tuple[int, int]:
        """The numbers of the node types at which a relation starts and ends."""
        return self._type_numbers[relation[0]], self._type_numbers[relation[-1]]

    def strategy(self, max_nodes: int | None = None) -> "SearchStrategy[Graph]":
        """A Hypothesis strategy of graphs in the domain, with the arrays that the model needs."""
        from gnncheck.generators.spec.strategy import graphs_for

        return graphs_for(self.schema, max_nodes)

    def describe(self) -> str:
        """The spec in one line."""
        phrases = [f"{name} = {part_in_words(part)}" for name, part in self.inputs.items()]
        wording = {"pooled": "pooled", "unknown": "of unknown level"}
        for path, field in self.outputs.items():
            level = wording.get(field.rows, f"per {field.rows}")
            behaviour = f" ({field.kind.behaviour})" if field.kind.behaviour else ""
            phrases.append(f"{path} is {level}{behaviour}")
        return "; ".join(phrases)

    def __repr__(self) -> str:
        return spec_as_code(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Of the examples it keeps only structure that cannot be drawn."""
        stored = {"format": FORMAT, **as_plain(self)}
        if structures := self.schema.structures:
            stored["examples"] = [graph.to_dict() for graph in structures]
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Spec":
        """The inverse of :meth:`to_dict`."""
        try:
            if stored.get("format", FORMAT) != FORMAT:
                raise InputError(f"it has format {stored['format']!r}, and not {FORMAT}")
            settings = {k: v for k, v in stored.items() if k not in ("format", "examples")}
            spec: Spec = from_plain({**settings, "is": cls.__name__})
            examples = tuple(Graph.from_dict(graph) for graph in stored.get("examples", ()))
            return replace(spec, examples=examples)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
            raise InputError(f"this is no spec: {error}") from None
