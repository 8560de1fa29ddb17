"""Proposes ways to call a model on PyG ``Data``: the user's, or generated for their ``call``."""

from collections.abc import Iterator, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from gnncheck.binding.by_name import Choice, Guesser, best_first, positional_count, stacked
from gnncheck.binding.data_slots import Attribute, DataSlot
from gnncheck.binding.example import read
from gnncheck.binding.example.leaves import Mirror
from gnncheck.binding.pack import Pack
from gnncheck.binding.plan import Evidence, Plan, parameters
from gnncheck.binding.roles import role_of
from gnncheck.binding.slots import NodePairs, Slot, Values
from gnncheck.generators.families import random_graph
from gnncheck.generators.schema import Queries, Schema
from gnncheck.options import Options
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.subject import OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import as_graph

_MAX_GRAPHS, _ENOUGH_NODES = 256, 100_000


def plans_for_data(model: Any, guesser: Guesser, options: Options) -> Iterator[Plan]:
    sources: Iterator[tuple[DataSlot, Schema, Evidence]]
    if options.data is None:
        sources = (
            (slot, Schema(tuple(features)), Evidence()) for slot, features in guesser.data_slots()
        )
    else:
        mirror = Mirror(options)
        slot = mirror.of_data(_sample(options.data), "")
        sources = iter([(slot, *read(mirror))])
    for slot, schema, evidence in sources:
        if options.call is not None:
            yield Plan(
                {"graphs": replace(slot, given_as="list")}, schema, 1, evidence, options.call
            )
        else:
            plans = _by_name(model, guesser, slot, schema, evidence)
            yield from plans if options.data is not None else islice(plans, 4)


def _sample(data: Any) -> Any:
    """One Batch of a few hundred of the user's graphs, however many there are."""
    data = data.dataset if isinstance(data, torch.utils.data.DataLoader) else data
    if isinstance(data, Batch):
        data = data.to_data_list()
    elif isinstance(data, BaseData):
        data = [data]
    try:
        if isinstance(data, Sized) and hasattr(data, "__getitem__"):
            places = np.random.default_rng(0).choice(len(data), min(len(data), _MAX_GRAPHS), False)
            data = map(data.__getitem__, places.tolist())
        graphs: list[Any] = []
        nodes = 0
        for item in islice(data, _MAX_GRAPHS):
            graphs.append(item if isinstance(item, BaseData) else as_graph(item).to_pyg())
            if (nodes := nodes + (graphs[-1].num_nodes or 0)) > _ENOUGH_NODES:
                break
        if not nodes:
            raise InputError("it holds no graph with a node")
        return Batch.from_data_list([graph for graph in graphs if graph.num_nodes])
    except Exception as error:
        raise InputError(
            f"data= must be a sequence of PyG Data with the same attributes: {error}"
        ) from error


def _by_name(
    model: Any, guesser: Guesser, data: DataSlot, schema: Schema, evidence: Evidence
) -> Iterator[Plan]:
    found = parameters(model)
    required = [p.name for p in found if p.default is p.empty] if found else ["x", "edge_index"]
    names = [p.name for p in found] or required
    roles = guesser.roles(names, required)
    available = _attributes(data, schema, evidence)
    choices: dict[str, list[Choice]] = {}
    for name in names:
        alike = [
            slot for key, slot in available.items() if roles[name] and role_of(key) == roles[name]
        ]
        slots = [available[name]] if name in available else alike[:1]
        if schema.node_types and name.removesuffix("_dict") in (*available, "batch"):
            slots = [available.get(name.removesuffix("_dict"), Attribute(data, "batch_dict"))]
        if roles[name] == "data" or (len(required) == 1 and name in required):
            slots.insert(0 if roles[name] in ("data", None) else len(slots), data)
        structural = [
            c for c in guesser.choices(name, roles, name in required) if c.feature is None
        ]
        if name in required and not slots and not structural:
            # Whatever is left in the data, such as an encoding that the transform added.
            slots = [slot for key, slot in available.items() if key not in names and key != "y"]
        choices[name] = [*map(Choice, slots), *structural]
        if not choices[name]:
            raise InputError(
                f"the data has nothing for the argument {name!r}: it has {', '.join(available)}. "
                "Add it with transform=, or call the model yourself with call=."
            )
    for chosen in best_first(choices):
        slots_by_name = {name: c.slot for name, c in chosen.items() if c.slot is not None}
        plan = Plan(slots_by_name, schema, positional_count(found) if found else 2, evidence)
        parts = list(plan.walk())
        used = {slot.name for slot in parts if isinstance(slot, Values)}
        asks = any(isinstance(slot, NodePairs) and slot.name == "queries" for slot in parts)
        features = tuple(f for f in schema.features if f.name in used or f.group == "pair")
        own = replace(
            schema, features=features, queries=(schema.queries or Queries()) if asks else None
        )
        rng = np.random.default_rng(0)
        samples = [own.ask(graph, rng) for graph in evidence.samples]
        plan = replace(plan, schema=own, evidence=replace(evidence, samples=samples))
        yield plan
        if "adjacency" in roles.values():
            yield stacked(plan)


def _attributes(data: DataSlot, schema: Schema, evidence: Evidence) -> dict[str, Slot]:
    """What can be passed by name. Without a transform there is no need to go through ``Data``."""
    if data.transform is None:
        return {
            name: (slot.parts() or [slot])[0] if store is None else Attribute(data, f"{name}_dict")
            for (store, name), slot in data.attributes.items()
        }
    rng = np.random.default_rng(0)
    graph = evidence.samples[0] if evidence.samples else schema.furnish(random_graph(24, rng), rng)
    try:
        built = data.build(Pack([graph], torch.get_default_dtype(), False, CPU))
        keys = [(getattr(store, "_key", None), name) for store in built.stores for name in store]
    except OutsideDomain as error:
        if evidence.samples:
            raise InputError(f"on the given data, {error}") from error
        keys = list(data.attributes)
    return {
        name: Attribute(data, name if store is None else f"{name}_dict")
        for store, name in sorted(keys, key=lambda key: key[1])
        if name != "ptr"
    }
