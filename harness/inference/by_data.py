"""Proposes specs for a model that runs on PyG ``Data``: the user's, or generated for ``call``.

The starting point is a *source*: a spec whose one input is a list of ``Data``, with a field for
each attribute. The model may take those in several ways, as in ``model(batch)`` or
``model(x, edge_index)``, and this file proposes a spec for each. An argument's *role*, such as
``"edge_index"``, is what its name suggests that it holds, unless the user has declared it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from gnncheck.encode.arguments import Encoder
from gnncheck.frameworks.registry import is_library_graph
from gnncheck.generators.families import random_graph
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import Attribute, PerGraph, PygData
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.by_name.proposals import ByName, positional_count
from gnncheck.inference.by_name.search_order import best_first
from gnncheck.inference.by_name.stacking import stacked
from gnncheck.inference.example.reading import DATA_ARGUMENT, Reader
from gnncheck.inference.names import is_label, role_of
from gnncheck.inference.trials import Trials
from gnncheck.properties.engine.model import OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import as_graph
from gnncheck.torch_models.signature import parameters
from gnncheck.unimported import BaseData, Batch, InMemoryDataset

#: A sample ends at this many graphs, or once it has more than this many nodes.
_MAX_GRAPHS, _ENOUGH_NODES = 256, 100_000
#: A longer data set is not searched for its smallest and largest graphs.
_MAX_SCANNED = 5000
_SPECS_PER_KIND_OF_DATA = 4
#: Of the made-up graph that shows which attributes a transform adds.
_NODES_TO_TRANSFORM = 24
#: Assumed for a model whose signature shows no parameters.
_USUAL_ARGUMENTS = ("x", "edge_index")


def reader_of_data(trials: Trials) -> Reader:
    """A reader whose example is one argument: a list of the user's graphs.

    ``specs_for`` turns the spec that it reads into calls of the model.
    """
    example = {DATA_ARGUMENT: sample_of(trials.options["data"])}
    return Reader(example, trials.options, partial(_run_on_list, trials))


def specs_for_generated_data(trials: Trials, by_name: ByName) -> Iterator[Spec]:
    """A few specs for each kind of ``Data`` that ``by_name`` proposes to generate."""
    for data in by_name.datas():
        source = Spec(inputs={DATA_ARGUMENT: PerGraph(replace(data, batched=False))})
        yield from islice(specs_for(source, trials, by_name), _SPECS_PER_KIND_OF_DATA)


def specs_for(source: Spec, trials: Trials, by_name: ByName) -> Iterator[Spec]:
    """The ways to call the model on the list of ``Data`` that ``source`` describes."""
    if "call" in trials.options:
        yield replace(source, positional=1)
    else:
        yield from _arguments_from(source, trials, by_name)


def sample_of(data: Any) -> list[Any]:
    """A few hundred of the user's graphs, however many there are."""
    data = _out_of_loader(data)
    if isinstance(data, Batch):
        data = data.to_data_list()
    elif isinstance(data, BaseData):
        data = [data]
    try:
        return _first_graphs(_in_sampling_order(data))
    except Exception as error:
        raise InputError(
            f"data= must be a sequence of PyG Data with the same attributes: {error}"
        ) from error


def _out_of_loader(data: Any) -> Any:
    return data.dataset if isinstance(data, torch.utils.data.DataLoader) else data


def _in_sampling_order(data: Any) -> Any:
    """The extreme graphs and then random ones, or the data as it is if it cannot be indexed."""
    if not (isinstance(data, Sized) and hasattr(data, "__getitem__")):
        return data
    count = min(len(data), _MAX_GRAPHS)
    at_random = np.random.default_rng(0).choice(len(data), count, replace=False)
    without_repeats = dict.fromkeys([*_extremes(data), *at_random.tolist()])
    return map(data.__getitem__, without_repeats)


def _first_graphs(items: Iterable[Any]) -> list[Any]:
    """Enough of the first items for a sample, as ``Data``. Empty graphs are left out."""
    graphs: list[Any] = []
    nodes = 0
    for item in islice(items, _MAX_GRAPHS):
        if is_library_graph(item):
            raise InputError("for DGL's or jraph's graphs, give one call as example=")
        graphs.append(item if isinstance(item, BaseData) else as_graph(item).to_pyg())
        nodes += graphs[-1].num_nodes or 0
        if nodes > _ENOUGH_NODES:
            break
    if not nodes:
        raise InputError("it holds no graph with a node")
    if len({frozenset(graph.keys()) for graph in graphs}) > 1:
        raise InputError("some have attributes that others lack")
    return [graph for graph in graphs if graph.num_nodes]


def _extremes(data: Any) -> list[int]:
    """Where the smallest and largest graphs are, in a long sequence that is cheap to go through."""
    is_in_memory = isinstance(data, list | tuple | InMemoryDataset)
    is_cheap = is_in_memory and getattr(data, "transform", None) is None
    if not (is_cheap and _MAX_GRAPHS < len(data) <= _MAX_SCANNED and isinstance(data[0], BaseData)):
        return []
    sizes = np.array([(graph.num_nodes or 0, graph.num_edges) for graph in data])
    return [*sizes.argmax(axis=0).tolist(), *sizes.argmin(axis=0).tolist()]


def unread_graphs(data: Any, read: int) -> list[str]:
    """A line for the report, if the data holds more graphs than were read."""
    data = _out_of_loader(data)
    if isinstance(data, BaseData) or not isinstance(data, Sized) or len(data) <= read:
        return []
    return [f"{len(data) - read:,} of the {len(data):,} graphs in data=, which were not read"]


def _run_on_list(trials: Trials, arguments: Mapping[str, Any]) -> Any:
    """Call the model on a list of ``Data`` in the likeliest way, before any spec is chosen.

    The reader watches this call, to learn from the model's indexing what each attribute holds.
    """
    from torch_geometric.data import Batch

    graphs = list(map(trials.transform or (lambda data: data), arguments[DATA_ARGUMENT]))
    if "call" in trials.options:
        return trials.run_raw({DATA_ARGUMENT: graphs}, positional=1)
    batch, found = Batch.from_data_list(graphs), parameters(trials.template.model)
    given: dict[str, Any] = {}
    for parameter in found:
        # The attribute of the same name, or else the first of the same role.
        role = role_of(parameter.name)
        alike = [key for key in batch.keys() if role and role_of(key) == role]  # noqa: SIM118
        for key in (parameter.name, *alike):
            if getattr(batch, key, None) is not None:
                given.setdefault(parameter.name, getattr(batch, key))
    has_one_argument = positional_count(found) == 1
    if has_one_argument and role_of(found[0].name) in ("data", "batch", None):
        return trials.run_raw({found[0].name: batch}, positional=1)
    return trials.run_raw(given, positional=0)


def _arguments_from(source: Spec, trials: Trials, by_name: ByName) -> Iterator[Spec]:
    """Specs that hand the model a ``Batch``, or the attributes that its arguments name."""
    found = parameters(trials.template.model)
    required = [p.name for p in found if p.default is p.empty] if found else [*_USUAL_ARGUMENTS]
    names = [p.name for p in found] or required
    roles = by_name.roles(names, required)
    one_data = source.inputs[DATA_ARGUMENT].item  # It describes each item of the list.
    batch = replace(one_data, batched=True)
    attributes = _attributes(source, batch, trials)

    def choices_for(name: str) -> list[Any]:
        """What to try for one argument, the likeliest first."""
        role = roles[name]
        from_data = _attribute_for(name, role, attributes, is_heterogeneous=bool(source.node_types))
        if role == "data" or (required == [name] and role is None):
            from_data.insert(0, batch)
        elif required == [name]:  # The only argument may be the whole batch, whatever its name.
            from_data.append(batch)
        # Some inputs need not be in the data, since they can be computed, as an adjacency can.
        computed = list(filter(_needs_no_data, by_name.choices(name, roles, name in required)))
        if from_data or computed or name not in required:
            return [*from_data, *computed]
        # Offer each attribute that no other argument takes, such as an encoding from a transform.
        return [part for key, part in attributes.items() if key not in names and not is_label(key)]

    choices = {name: choices_for(name) for name in names}
    for name in names:
        if not choices[name]:
            raise InputError(
                f"the data has nothing for the argument {name!r}: it has {', '.join(attributes)}. "
                "Add it with transform=, or call the model yourself with call=."
            )

    positional = positional_count(found) if found else len(_USUAL_ARGUMENTS)
    for chosen in best_first(choices):
        reads_data = any(isinstance(part, Attribute) for part in chosen.values())
        spec = replace(
            source, inputs=chosen, positional=positional, data=batch if reads_data else None
        )
        yield spec
        if "adjacency" in roles.values():  # Dense code may want a first axis for the graphs.
            yield stacked(spec)


def _attribute_for(
    name: str, role: Any, available: Mapping[str, Any], *, is_heterogeneous: bool
) -> list[Any]:
    """The attribute of the argument's name, or else the first of its role: a list of 0 or 1."""
    stem = name.removesuffix("_dict")
    if is_heterogeneous and stem in (*available, "batch"):
        return [Attribute(f"{stem}_dict")]
    if name in available:
        return [available[name]]
    same_role = [part for key, part in available.items() if role and role_of(key) == role]
    return same_role[:1]


def _needs_no_data(choice: Any) -> bool:
    """Whether it leaves the argument out, or follows from the graph's structure alone."""
    return choice is None or (isinstance(choice, Field) and not isinstance(choice.kind, Drawn))


def _attributes(source: Spec, data: PygData, trials: Trials) -> dict[str, Any]:
    """For each attribute of the data, by name, the part of a spec that passes it to the model.

    Without a transform that is its field. With one it is an ``Attribute``, which is read from the
    transformed ``Data`` in each call.
    """
    keys: list[Any] = list(data.items)  # `items` is a dict, with the field of each attribute.
    if trials.transform is not None:
        transformed = _transformed_graph(source, trials)
        if transformed is not None:
            # A HeteroData has one store for each node or edge type, and `_key` is that type.
            typed_stores = [store for store in transformed.stores if store._key]
            typed_keys: list[Any] = [(store._key, name) for store in typed_stores for name in store]
            keys = typed_keys or [*sorted(transformed.keys()), "batch"]
    available = {}
    for key in keys:
        if isinstance(key, tuple):
            _, name = key  # The key is (type, name), such as ("user", "x").
            available[name] = Attribute(f"{name}_dict")
        else:
            available[key] = data.items[key] if trials.transform is None else Attribute(key)
    return available


def _transformed_graph(source: Spec, trials: Trials) -> Any:
    """One ``Data`` after the user's transform. None if it refuses a graph that we made up."""
    rng, schema = np.random.default_rng(0), source.schema
    if schema.samples:
        graph = schema.samples[0]
    else:
        graph = schema.make_input(random_graph(_NODES_TO_TRANSFORM, rng), rng)
    encoder = Encoder(source, torch.get_default_dtype(), transform=trials.transform)
    try:
        [transformed] = encoder.arguments([graph])[DATA_ARGUMENT]
    except OutsideDomain as error:
        if schema.samples:
            raise InputError(f"on the given data, {error}") from error
        return None
    return transformed
