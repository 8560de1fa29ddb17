"""Proposes specs from the names of a model's arguments, the likeliest first."""

import heapq
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.layouts import Joined, Padded
from gnncheck.generators.spec.nesting import PygData
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.by_name import widths
from gnncheck.inference.by_name.roles import RoleFields
from gnncheck.inference.names import role_of
from gnncheck.options import CallOptions
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.signature import code_of, parameters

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
#: A choice is a part of a spec, or None to leave the argument to its default.
Choices = Mapping[str, Sequence[Any]]
#: For each argument, a word for what it holds, such as "edge_index", or a Field, or None.
Roles = Mapping[str, Any]


def best_first(choices: Choices) -> Iterator[dict[str, Any]]:
    """Every combination, those with the fewest and mildest second guesses first.

    A choice's rank is its place in its list, and a combination costs the sum of the ranks' square
    roots. So the ranks (0, 1) come before (0, 2), and those before (1, 1).
    """
    if not all(choices.values()):
        return
    start = (0,) * len(choices)
    waiting, seen = [(0.0, start)], {start}
    while waiting:
        _, ranks = heapq.heappop(waiting)
        chosen = {name: choices[name][rank] for name, rank in zip(choices, ranks, strict=True)}
        yield {name: part for name, part in chosen.items() if part is not None}
        for place, options in enumerate(choices.values()):
            following = (*ranks[:place], ranks[place] + 1, *ranks[place + 1 :])
            if following[place] < len(options) and following not in seen:
                seen.add(following)
                heapq.heappush(waiting, (sum(rank**0.5 for rank in following), following))


class ByName:
    """The things that each argument of one model might be."""

    def __init__(self, template: ModelCopy, options: CallOptions, domain: Domain) -> None:
        self._model, self._root, self._options = template.model, template.root, options
        self._declared = options.get("inputs") or {}
        self._fields = RoleFields(template, options, domain)

    def roles(self, names: Sequence[str], required: Sequence[str]) -> dict[str, Any]:
        if unknown := set(self._declared) - set(names):
            raise InputError(
                f"inputs names {min(unknown)}, but the arguments are {', '.join(names)}"
            )
        roles = {name: role_of(name) for name in names}
        if len(required) == 1 and roles[required[0]] == "batch":
            roles[required[0]] = "data"
        if list(roles.values()).count("adjacency") > 1:
            # Beside an adjacency, s is no shift but an assignment.
            roles.update({name: "node" for name in names if name.lower() == "s"})
        return {**roles, **self._declared}

    def specs(self) -> Iterator[Spec]:
        found = parameters(self._model)
        if not found:
            searches = [self._specs(names, names, len(names)) for names in _USUAL_SIGNATURES]
            # Take one spec from each signature in turn, until all have run out.
            while ready := [spec for search in searches if (spec := next(search, None))]:
                yield from ready
            return
        required = [p.name for p in found if p.default is p.empty]
        if typed := [name for name in required if name.endswith("_dict")]:
            raise InputError(
                f"{typed[0]} holds a typed graph, whose types no name shows: give example= or data="
            )
        names, code = [p.name for p in found], code_of(self._model)
        takes_keywords = code is not None and code.co_flags & inspect.CO_VARKEYWORDS
        if "edge_index" in names and "edge_attr" not in names and takes_keywords:
            names.append("edge_attr")  # A wrapper passes it on to the layer inside.
        yield from self._specs(names, required, positional_count(found))

    def _specs(
        self, names: Sequence[str], required: Sequence[str], positional: int
    ) -> Iterator[Spec]:
        """The specs to try for one signature, each followed by its likely variants."""
        roles = self.roles(names, required)
        if any(roles[name] == "data" for name in required):
            first = {name: self.choices(name, roles, required=True)[:1] for name in required}
            for data in self.datas():
                choices = first | {name: [data] for name in required if roles[name] == "data"}
                yield Spec(inputs=next(best_first(choices)), positional=positional)
            return
        padded = "padded_adjacency" in roles.values()
        dense = padded or "adjacency" in roles.values()
        masks = [name for name in names if roles[name] == "mask" and (dense or name in required)]
        choices = {name: self.choices(name, roles, name in (*required, *masks)) for name in names}
        lone_data = self.datas() if len(required) == 1 and not self._declared else iter(())
        needs_graph_axis = padded or (masks and "edge_index" not in roles.values())
        has_only_optional_masks = dense and masks and not set(masks) & set(required)
        for chosen in best_first(choices):
            spec = Spec(inputs=chosen, positional=positional)
            if needs_graph_axis:
                yield stacked(spec)
                if has_only_optional_masks:  # They may mask something other than padding.
                    yield replace(spec, inputs={n: f for n, f in chosen.items() if n not in masks})
            else:
                yield spec
                if might_be_stacked(spec):
                    yield stacked(spec)
            if (lone := next(lone_data, None)) is not None:
                yield Spec(inputs={required[0]: lone}, positional=positional)

    def datas(self) -> Iterator[PygData]:
        """``Data`` objects to try, with first the attributes that the model's code mentions."""
        code = code_of(self._model)
        mentioned = set(code.co_names + code.co_consts) if code else set()
        roles = {name: role_of(name) for name in ("x", "edge_index", *_DATA_ATTRIBUTES)}
        choices = {name: self.choices(name, roles, required=True) for name in roles}
        for name in _DATA_ATTRIBUTES:
            choices[name].insert(len(choices[name]) if name in mentioned else 0, None)
        return (PygData(chosen, batched=True) for chosen in best_first(choices))

    def choices(self, name: str, roles: Roles, required: bool) -> list[Any]:
        """What to try for one argument, in order. None stands for leaving it out."""
        role = roles[name]
        if isinstance(role, Field):
            return [role]
        # A one-letter name is too weak a sign that the call already has its adjacency.
        sure = [each for other, each in roles.items() if len(other) > 1 or each != "adjacency"]
        found = self._fields.for_role(name, role or "", sure)
        if name in self._declared:
            return found or [None]
        is_sure = role == "node" and (name == "x" or "features" in self._options)
        if len(name) == 1 and required and not is_sure:  # One letter says little.
            found += [each for each in self._fields.for_role(name, "", []) if each not in found]
        guess = Guess("By its name" if role else "The first thing that the model ran on")
        found = [replace(each, guess=guess) if isinstance(each, Field) else each for each in found]
        if required:
            return found or [None]
        return self._with_leaving_out(name, roles, found)

    def _with_leaving_out(self, name: str, roles: Roles, found: list[Any]) -> list[Any]:
        """The choices for an optional argument: None comes first, last, or alone."""
        role = roles[name]
        left_out_first, given_first = [None, *found], [*found, None]
        if role == "batch" and "adjacency" in roles.values():
            return left_out_first
        is_vague_name = name.lower() in ("a", "s", "h")
        if role in ("node", "edge_index", "batch", "adjacency") and not is_vague_name:
            return given_first
        has_width = self._options.get("edge_features") or widths.declares_edge_features(self._root)
        if role == "edge" and "edge_index" in roles.values() and has_width:
            return given_first
        if role in ("edge", "edge_category", "node_category", "positions", "edge_weight"):
            return left_out_first
        return [None]


def positional_count(found: Sequence[inspect.Parameter]) -> int:
    """Required arguments go by position, since hooks and wrappers often see only those."""
    return sum(p.kind is not p.KEYWORD_ONLY and p.default is p.empty for p in found)


def might_be_stacked(spec: Spec) -> bool:
    """Code for dense matrices, or for sets, may want a batch axis that no name shows."""
    if spec.marks_graphs or any(isinstance(part, PygData) for _, part in spec.walk()):
        return False
    if any(field.layout != Joined() for field in spec.fields):
        return False
    only_nodes = len(spec.fields_of(Drawn, Level.NODE)) == len(spec.fields)
    return only_nodes or any(field.rows == Level.PAIR for field in spec.fields)


def stacked(spec: Spec) -> Spec:
    """The same spec with a leading axis for the graphs."""

    def stack(path: str, part: Any) -> Any:
        if not isinstance(part, Field) or part.layout != Joined() or part.axes is not None:
            return part
        if part.rows == Level.PAIR or (part.rows == Level.NODE and isinstance(part.kind, Drawn)):
            return replace(part, layout=Padded())
        return part

    return spec.with_inputs(stack)
