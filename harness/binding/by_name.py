"""Proposes ways to call a model from the names of its arguments, the likeliest first."""

import heapq
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Data

from gnncheck.binding import widths
from gnncheck.binding.data_slots import DataSlot
from gnncheck.binding.matrices import Matrix
from gnncheck.binding.plan import Plan, forward_of, parameters, takes_keywords
from gnncheck.binding.replica import Replica
from gnncheck.binding.roles import role_of
from gnncheck.binding.slots import (
    Container,
    Derived,
    NodePairs,
    Number,
    Slot,
    Values,
    batch_vector,
    boundaries,
)
from gnncheck.generators.domain import Domain
from gnncheck.generators.features import Integers, Reals, Source
from gnncheck.generators.schema import Feature, Group, Queries, Schema
from gnncheck.options import Options
from gnncheck.reference.errors import InputError

_DATA_ATTRIBUTES = ("edge_attr", "pos", "edge_weight", "z", "edge_type", "node_type")
#: What to try for a callable that shows no names, such as a wrapper with *args.
_USUAL_SIGNATURES = (
    ("x", "edge_index"),
    ("x", "edge_index", "batch"),
    ("data",),
    ("x", "edge_index", "edge_attr"),
    ("x", "edge_index", "edge_attr", "batch"),
    ("x", "adj"),
)


class Choice(NamedTuple):
    """One thing to pass. With no slot, the argument is left to its default."""

    slot: Slot | None = None
    feature: Feature | None = None


def best_first(choices: Mapping[str, Sequence[Choice]]) -> Iterator[dict[str, Choice]]:
    """Every combination, those with the fewest and mildest second guesses first."""
    start = (0,) * len(choices)
    waiting, seen = [(0.0, start)], {start}
    while waiting and all(choices.values()):
        _, ranks = heapq.heappop(waiting)
        yield {
            name: options[rank]
            for (name, options), rank in zip(choices.items(), ranks, strict=True)
        }
        for place, options in enumerate(choices.values()):
            following = (*ranks[:place], ranks[place] + 1, *ranks[place + 1 :])
            if following[place] < len(options) and following not in seen:
                seen.add(following)
                heapq.heappush(waiting, (sum(rank**0.5 for rank in following), following))


def mask_slot(dtype: torch.dtype | None = torch.bool) -> Slot:
    return Derived("mask of real nodes", lambda pack: pack.mask, dtype)


class Guesser:
    """The things that each argument of one model might be."""

    def __init__(self, master: Replica, options: Options, domain: Domain) -> None:
        self._root, self._options, self._domain = master.root, options, domain
        self._model = master.model
        sizes = [
            size for t in master.tensors if not torch.nn.parameter.is_lazy(t) for size in t.shape
        ]
        self._node_widths = widths.node_widths(self._root, sizes)

    def roles(self, names: Sequence[str], required: Sequence[str]) -> dict[str, str | None]:
        if unknown := set(self._options.inputs) - set(names):
            raise InputError(
                f"inputs names {min(unknown)}, but the arguments are {', '.join(names)}"
            )
        roles = {name: self._options.inputs.get(name) or role_of(name) for name in names}
        if (
            len(required) == 1
            and roles[required[0]] == "batch"
            and required[0] not in self._options.inputs
        ):
            roles[required[0]] = "data"
        matrices = [name for name in names if roles[name] == "adjacency"]
        for name in matrices if len(matrices) > 1 else ():
            if name.lower() == "s" and name not in self._options.inputs:
                roles[name] = "node"  # Beside an adjacency it is no shift, but an assignment.
        return roles

    def plans(self) -> Iterator[Plan]:
        found = parameters(self._model)
        if not found:
            searches = [self._plans(names, names, len(names)) for names in _USUAL_SIGNATURES]
            while ready := [plan for search in searches if (plan := next(search, None))]:
                yield from ready
            return
        required = [p.name for p in found if p.default is p.empty]
        if typed := [name for name in required if name.endswith("_dict")]:
            raise InputError(
                f"{typed[0]} holds a typed graph, whose types no name shows: give example= or data="
            )
        names = [p.name for p in found]
        if "edge_index" in names and "edge_attr" not in names and takes_keywords(self._model):
            names.append("edge_attr")  # A wrapper passes it on to the layer inside.
        yield from self._plans(names, required, positional_count(found))

    def _plans(
        self, names: Sequence[str], required: Sequence[str], positional: int
    ) -> Iterator[Plan]:
        roles = self.roles(names, required)
        wants_data = [name for name in required if roles[name] == "data"]
        if wants_data:
            for data, features in self.data_slots():
                rest = {
                    name: self.choices(name, roles, True)
                    for name in required
                    if name != wants_data[0]
                }
                chosen = {
                    name: Choice(data) if name in wants_data else rest[name][0] for name in required
                }
                yield assemble(chosen, positional, features)
            return
        dense = "adjacency" in roles.values() or "padded_adjacency" in roles.values()
        masks = [name for name in names if roles[name] == "mask" and (dense or name in required)]
        choices = {
            name: self.choices(name, roles, name in required or name in masks) for name in names
        }
        lone_data = (
            self.data_slots() if len(required) == 1 and not self._options.inputs else iter(())
        )
        for chosen in best_first(choices):
            plan = assemble(chosen, positional)
            if "padded_adjacency" in roles.values() or (
                masks and "edge_index" not in roles.values()
            ):
                yield stacked(plan)
                if dense and masks and not set(masks) & set(required):  # A mask for something else.
                    yield assemble({n: c for n, c in chosen.items() if n not in masks}, positional)
            elif _might_be_stacked(plan):
                yield replace(plan, stacked_twin=stacked(plan))
                yield stacked(plan)
            else:
                yield plan
            for data, features in [found] if (found := next(lone_data, None)) else []:
                yield assemble({required[0]: Choice(data)}, positional, features)

    def data_slots(self) -> Iterator[tuple[DataSlot, list[Feature]]]:
        """``Data`` objects to try, with first the attributes that the model's code mentions."""
        code = getattr(inspect.unwrap(forward_of(self._model)), "__code__", None)
        mentioned = set(code.co_names + code.co_consts) if code else set()
        roles = {name: role_of(name) for name in ("x", "edge_index", *_DATA_ATTRIBUTES)}
        choices = {name: self.choices(name, roles, True) for name in roles}
        for name in _DATA_ATTRIBUTES:
            choices[name].insert(len(choices[name]) if name in mentioned else 0, Choice())
        for chosen in best_first(choices):
            slots = {(None, name): c.slot for name, c in chosen.items() if c.slot is not None}
            features = [c.feature for c in chosen.values() if c.feature is not None]
            yield DataSlot(Data(), slots, transform=self._options.transform), features

    def choices(self, name: str, roles: Mapping[str, str | None], required: bool) -> list[Choice]:
        role, _, width = (roles[name] or "").partition(":")
        found = self._for_role(name, role, int(width) if width else None, roles)
        if required or name in self._options.inputs:
            return found or [Choice()]
        has_edges = "edge_index" in roles.values()
        expected = role in ("node", "edge_index", "batch", "adjacency") and name.lower() not in (
            "a",
            "s",
            "h",
        )
        if role == "batch" and "adjacency" in roles.values():
            return [Choice(), *found]
        if expected or (
            role == "edge"
            and has_edges
            and (self._options.edge_features or widths.declares_edge_features(self._root))
        ):
            return [*found, Choice()]
        fallback = role in ("edge", "edge_category", "node_category", "positions", "edge_weight")
        return [Choice(), *found] if fallback else [Choice()]

    def _for_role(
        self, name: str, role: str, width: int | None, roles: Mapping[str, str | None]
    ) -> list[Choice]:
        def node_floats() -> list[Choice]:
            given = width or (
                self._options.features if role == "node" or "node" not in roles.values() else None
            )
            bounds = self._domain.feature_range or Reals(()).bounds
            return [
                _values("node", name, Reals((w,), bounds))
                for w in ([given] if given else self._node_widths)
            ]

        def edge_floats() -> list[Choice]:
            given = width or self._options.edge_features
            sizes = [given] if given else widths.edge_widths(self._root)
            return [_values("edge", name, Reals((w,))) for w in sizes]

        def categories(group: Group) -> list[Choice]:
            counts = [width] if width else widths.category_counts(self._root, group)
            columns = [] if width else widths.table_columns(self._root)
            sources = [Integers((len(sizes),), sizes) for sizes in columns]
            sources += [Integers(shape, count) for count in counts for shape in ((), (1,))]
            if role.endswith("category"):
                sources.sort(key=lambda source: len(source.shape))
            return [_values(group, name, source) for source in sources]

        def floats_or_categories(floats: list[Choice], group: Group) -> list[Choice]:
            embeds = any(isinstance(module, torch.nn.Embedding) for module in self._root.modules())
            return floats[:1] + (categories(group) if embeds and not width else []) + floats[1:]

        weight = _values("edge", name, Reals((), (0.1, 2.0)))
        sparse = Choice(Matrix(layout=torch.sparse_coo))
        match role:
            case "node":
                floats = node_floats()
                layered = _values("node", name, Reals((2, self._node_widths[0])))
                rare = [] if width or self._options.features else [layered, *categories("node")[:1]]
                return floats_or_categories(floats, "node") + rare
            case "edge":
                return [*floats_or_categories(edge_floats(), "edge"), weight]
            case "graph":
                return [
                    _values("whole", name, Reals((1, w)))
                    for w in ([width] if width else self._node_widths)
                ]
            case "node_category" | "edge_category":
                group: Group = "node" if role == "node_category" else "edge"
                return categories(group) + (node_floats() if name == "z" else [])
            case "edge_weight":
                return [weight]
            case "positions":
                return [
                    _values("node", name, Reals((w,), distinct=True))
                    for w in ([width] if width else (3, 2))
                ]
            case "edge_index":
                return [
                    Choice(NodePairs()),
                    *[sparse] * (name == "adj_t"),
                    Choice(NodePairs(layout="columns")),
                ]
            case "queries":
                return [Choice(NodePairs("queries"))]
            case "batch":
                return [Choice(batch_vector())]
            case "adjacency":
                return [Choice(Matrix()), sparse, Choice(NodePairs())]
            case "padded_adjacency":
                return [Choice(Matrix())]
            case "sparse_adjacency":
                return [sparse]
            case "mask":
                return [Choice(mask_slot()), Choice(mask_slot(None))]
            case "num_nodes" | "num_graphs":
                return [Choice(Number(("node" if role == "num_nodes" else "graph", None)))]
            case "constant" | "data":
                return []
        if name == "ptr":
            return [Choice(boundaries())]
        if name == "cluster":  # Drawn numbers would join nodes of different graphs.
            return [Choice(batch_vector())]
        nodes, edges = node_floats(), edge_floats()
        if name == "xs":
            return [_listed(choice) for choice in nodes]
        structure = (
            []
            if {"edge_index", "adjacency"} & set(roles.values())
            else [Choice(NodePairs()), Choice(Matrix())]
        )
        return [
            nodes[0],
            edges[0],
            *structure,
            weight,
            *nodes[1:8],
            *edges[1:8],
            *categories("node")[:2],
            *nodes[8:],
        ]


def _values(group: Group, name: str, source: Source) -> Choice:
    differentiable = source.continuous and bool(source.shape)
    slot = Values(group, name, source.shape, differentiable=differentiable)
    return Choice(slot, Feature(group, name, source))


def _listed(choice: Choice) -> Choice:
    assert choice.slot is not None
    twice = Container(lambda built: list(built.values()), dict.fromkeys((0, 1), choice.slot))
    return Choice(twice, choice.feature)


def positional_count(found: Sequence[inspect.Parameter]) -> int:
    """Required arguments go by position, since hooks and wrappers often see only those."""
    return sum(p.kind is not p.KEYWORD_ONLY and p.default is p.empty for p in found)


def assemble(
    chosen: Mapping[str, Choice], positional: int, features: Sequence[Feature] = ()
) -> Plan:
    slots = {name: choice.slot for name, choice in chosen.items() if choice.slot is not None}
    own = [choice.feature for choice in chosen.values() if choice.feature is not None]
    asks = any(isinstance(slot, NodePairs) and slot.name == "queries" for slot in slots.values())
    return Plan(slots, Schema((*features, *own), queries=Queries() if asks else None), positional)


def _might_be_stacked(plan: Plan) -> bool:
    """Code for dense matrices, or for sets, may want a batch axis that no name shows."""
    slots = list(plan.walk())
    dense = any(isinstance(s, Matrix) and s.layout == torch.strided for s in slots)
    only_nodes = all(isinstance(s, Values) and s.group == "node" for s in slots)
    return (dense or only_nodes) and not plan.marks_graphs


def stacked(plan: Plan) -> Plan:
    """The same plan with a leading axis for the graphs."""

    def stack(slot: Any) -> Any:
        if isinstance(slot, Matrix):
            return replace(slot, stacked=True)
        return replace(slot, pad=0.0) if isinstance(slot, Values) and slot.group == "node" else slot

    return replace(plan, slots={name: stack(slot) for name, slot in plan.slots.items()})
