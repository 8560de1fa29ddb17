"""Proposes specs from the names of a model's arguments, the likeliest first.

A name suggests a *role*, and each role has a list of *choices*: the fields that the argument may
be. In ``forward(x, adj)``, ``adj`` has the role "adjacency", whose choices are a dense ``[N, N]``,
a sparse ``[N, N]`` and an edge list of ``[2, E]``. The choice None leaves an argument to its
default. A spec takes one choice for each argument, and ``best_first`` lists the ways to do that.

An argument with the role "data" takes a whole graph: a PyG ``Data``, or a DGL graph.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.nesting import PygData, Record
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Count, Ends, Size
from gnncheck.inference.by_name import widths
from gnncheck.inference.by_name.roles import RoleFields
from gnncheck.inference.by_name.search_order import best_first, in_turn
from gnncheck.inference.by_name.stacking import might_be_stacked, stacked
from gnncheck.inference.names import role_of
from gnncheck.options import CallOptions
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.signature import code_of, parameters

#: What a made-up ``Data`` may have, besides ``x`` and ``edge_index``.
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
#: Describes a DGL graph that has edges and no features.
_DGL_GRAPH = Record(
    {
        "edge_index": Field("edge", Ends(), axes=(1,)),
        "num_nodes": Field("batch", Count("node"), array="python"),
        "batch_num_nodes": Field("graph", Size("node"), dtype="int64"),
        "batch_num_edges": Field("graph", Size("edge"), dtype="int64"),
        "ndata": {},
        "edata": {},
    },
    of="dgl.heterograph:DGLGraph",
)
#: An optional argument in one of these roles is passed, and left out only if the model raises.
_USUALLY_GIVEN = ("node", "edge_index", "batch", "adjacency")
#: An optional argument in one of these roles is left out, and passed only if the model raises.
_SOMETIMES_GIVEN = ("edge", "edge_category", "node_category", "positions", "edge_weight")
#: For each argument, a word for what it holds, such as "edge_index", or a Field, or None.
Roles = Mapping[str, Any]


class ByName:
    """The things that each argument of one model might be."""

    def __init__(self, template: ModelCopy, options: CallOptions, domain: Domain) -> None:
        self._model, self._root, self._options = template.model, template.root, options
        self._declared = options.get("inputs") or {}
        self._fields = RoleFields(template, options, domain)

    def roles(self, names: Sequence[str], required: Sequence[str]) -> dict[str, Any]:
        """The role of each argument: as declared, or else by its name, or else None."""
        if unknown := set(self._declared) - set(names):
            raise InputError(
                f"inputs names {min(unknown)}, but the arguments are {', '.join(names)}"
            )
        roles = {name: role_of(name) for name in names}
        if len(required) == 1 and roles[required[0]] == "batch":
            roles[required[0]] = "data"  # As in forward(batch), which takes a PyG Batch.
        if list(roles.values()).count("adjacency") > 1:
            # Alone, `s` is a graph shift operator, and so an adjacency. In DiffPool's
            # (x, adj, s) it assigns each node to clusters, and so has a row for each node.
            roles.update({name: "node" for name in names if name.lower() == "s"})
        return {**roles, **self._declared}

    def specs(self) -> Iterator[Spec]:
        """The specs to try on the model, the likeliest first."""
        found = parameters(self._model)
        if not found:
            searches = [
                self._specs(names, required=names, positional=len(names))
                for names in _USUAL_SIGNATURES
            ]
            yield from in_turn(searches)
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
        """The specs to try for one signature."""
        roles = self.roles(names, required)
        whole_graphs = [name for name in required if roles[name] == "data"]
        if whole_graphs:
            with_data = self._inputs_with_data(required, roles, whole_graphs)
            with_dgl = self._inputs_with_dgl(required, roles, whole_graphs)
            for inputs in in_turn([with_data, with_dgl]):
                yield Spec(inputs=inputs, positional=positional)
            return

        # A model's only argument may take a Data, whatever its name is. So after each guess with
        # arrays, one guess with a Data is tried.
        may_take_data = len(required) == 1 and not self._declared
        datas = self.datas() if may_take_data else iter(())
        for variants in self._specs_with_arrays(names, required, roles, positional):
            yield from variants
            if (data := next(datas, None)) is not None:
                yield Spec(inputs={required[0]: data}, positional=positional)

    def _inputs_with_data(
        self, required: Sequence[str], roles: Roles, whole_graphs: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        """The other arguments get their likeliest choice, and only the ``Data`` varies."""
        first = {name: self.choices(name, roles, required=True)[:1] for name in required}
        for data in self.datas():
            # Each argument has one choice, so there is just one combination to take.
            yield next(best_first(first | {name: [data] for name in whole_graphs}))

    def _inputs_with_dgl(
        self, required: Sequence[str], roles: Roles, whole_graphs: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        """Inputs with a bare DGL graph, and the features in other arguments.

        There are none unless DGL is imported, as it would be by a model that takes its graphs.
        """
        if "dgl" in sys.modules and len(whole_graphs) == 1:
            [graph] = whole_graphs
            # Mark the edges as taken, so that no other argument is tried as the edges.
            roles = {**roles, graph: "edge_index"}
            choices = {name: self.choices(name, roles, required=True) for name in required}
            yield from best_first(choices | {graph: [_DGL_GRAPH]})

    def _specs_with_arrays(
        self, names: Sequence[str], required: Sequence[str], roles: Roles, positional: int
    ) -> Iterator[list[Spec]]:
        """For each way to choose the arrays, the specs to try with that choice.

        Those specs have ``x`` as ``[N, F]``, or *stacked* as ``[B, N, F]``, or first one and then
        the other.
        """
        is_padded = "padded_adjacency" in roles.values()
        has_matrix = is_padded or "adjacency" in roles.values()
        # A mask is given if it is required, or stands beside a matrix, whose padding it may mark.
        masks = [name for name in names if roles[name] == "mask"]
        if not has_matrix:
            masks = [name for name in masks if name in required]
        # Graphs that come as an edge list are never padded, so there a mask means something else.
        marks_padding = bool(masks) and "edge_index" not in roles.values()
        are_masks_optional = bool(masks) and set(masks).isdisjoint(required)

        given = (*required, *masks)
        choices = {name: self.choices(name, roles, required=name in given) for name in names}
        for inputs in best_first(choices):
            spec = Spec(inputs=inputs, positional=positional)
            if is_padded or marks_padding:
                variants = [stacked(spec)]
                if are_masks_optional:  # They may mask something other than padding.
                    unmasked = {name: part for name, part in inputs.items() if name not in masks}
                    variants.append(replace(spec, inputs=unmasked))
                yield variants
            elif might_be_stacked(spec):
                yield [spec, stacked(spec)]
            else:
                yield [spec]

    def datas(self) -> Iterator[PygData]:
        """``Data`` objects to try, with first the attributes that the model's code mentions."""
        code = code_of(self._model)
        mentioned = set(code.co_names + code.co_consts) if code else set()
        roles = {name: role_of(name) for name in ("x", "edge_index", *_DATA_ATTRIBUTES)}
        choices = {name: self.choices(name, roles, required=True) for name in roles}
        for name in _DATA_ATTRIBUTES:
            if name in mentioned:  # Leaving it out is the last choice.
                choices[name].append(None)
            else:  # Leaving it out is the first choice.
                choices[name].insert(0, None)
        return (PygData(chosen, batched=True) for chosen in best_first(choices))

    def choices(self, name: str, roles: Roles, required: bool) -> list[Any]:
        """What to try for one argument, in order. None stands for leaving it out."""
        role = roles[name]
        if isinstance(role, Field):
            return [role]
        found = self._fields.for_role(name, role or "", _taken_roles(roles))
        if name in self._declared:
            return found or [None]

        # A required argument of one letter may be anything, unless it is plainly the features.
        is_plainly_features = role == "node" and (name == "x" or "features" in self._options)
        if required and len(name) == 1 and not is_plainly_features:
            anything = self._fields.for_role(name, role="", taken_roles=[])
            found += [each for each in anything if each not in found]
        guess = Guess("By its name" if role else "The first thing that the model ran on")
        found = [replace(each, guess=guess) if isinstance(each, Field) else each for each in found]
        if required:
            return found or [None]
        return self._with_leaving_out(name, roles, found)

    def _with_leaving_out(self, name: str, roles: Roles, found: list[Any]) -> list[Any]:
        """The choices for an optional argument: None comes first, last, or alone."""
        role = roles[name]
        left_out_first, given_first = [None, *found], [*found, None]
        if name.lower() in ("a", "s", "h"):  # With a default, these are more often settings.
            return [None]
        if role == "batch" and "adjacency" in roles.values():  # Dense code seldom needs one.
            return left_out_first
        if role in _USUALLY_GIVEN:
            return given_first
        # Edge features are wanted if the user or a layer's `edge_dim` states their width.
        has_width = self._options.get("edge_features") or widths.declares_edge_features(self._root)
        if role == "edge" and "edge_index" in roles.values() and has_width:
            return given_first
        return left_out_first if role in _SOMETIMES_GIVEN else [None]


def _taken_roles(roles: Roles) -> list[Any]:
    """The roles that some argument fills, and that an argument of unknown role is not tried in.

    A name of one letter is weak evidence of an adjacency. So in ``forward(x, a, links)`` the role
    "adjacency" is not taken, and ``links`` is still tried as the edges.
    """
    taken = []
    for name, role in roles.items():
        is_weak_guess = role == "adjacency" and len(name) == 1
        if not is_weak_guess:
            taken.append(role)
    return taken


def positional_count(found: Sequence[inspect.Parameter]) -> int:
    """How many arguments go by position: all the required ones that can.

    Hooks and wrappers often see only the positional arguments.
    """
    return sum(p.kind is not p.KEYWORD_ONLY and p.default is p.empty for p in found)
