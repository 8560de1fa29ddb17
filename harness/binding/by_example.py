"""Reads the way to call a model off one real call."""

from collections.abc import Mapping, Sequence
from typing import Any

from gnncheck.binding.leaves import WAY_OUT, Mirror
from gnncheck.binding.plan import Evidence, Plan, parameters
from gnncheck.binding.reading import Reader
from gnncheck.generators.schema import Schema
from gnncheck.options import Options
from gnncheck.reference.errors import InputError


def plan_for_example(model: Any, options: Options) -> Plan:
    example, names = options.example, [parameter.name for parameter in parameters(model)]
    if isinstance(example, Mapping) and example and all(key in names for key in example):
        arguments, positional = dict(example), 0
    else:
        values: Sequence[Any] = example if type(example) is tuple else [example]
        if type(example) is list and len(names) > 1:
            values = example
        labels = [*names, *(f"args[{place}]" for place in range(len(names), len(values)))]
        arguments, positional = dict(zip(labels, values, strict=False)), len(values)
    mirror = Mirror(options.transform)
    slots = {name: mirror.of(value, name, name) for name, value in arguments.items()}
    if options.transform is not None and not mirror.datas:
        raise InputError("transform= works on Data objects: give data= in place of this example")
    schema, evidence = read(mirror, options)
    return Plan(slots, schema, positional, evidence)


def read(mirror: Mirror, options: Options) -> tuple[Schema, Evidence]:
    """Settle the role of each leaf, and learn from the graphs that they describe."""
    if not any(leaf.shape for leaf in mirror.leaves):
        raise InputError(f"the example holds no tensor that could describe a graph. {WAY_OUT}")
    observed = Reader(mirror.leaves, options.inputs).read()
    for container in mirror.dicts:
        container.typed = all(
            isinstance(key, tuple) or key in observed.node_types for key in container.items
        )
    for data in mirror.datas:
        data.attributes = {key: leaf for key, leaf in data.attributes.items() if leaf.parts()}
    return observed.learn()
