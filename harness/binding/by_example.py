"""Reads the way to call a model off one real call."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gnncheck.binding.example import read
from gnncheck.binding.example.leaves import Mirror
from gnncheck.binding.matrices import Matrix
from gnncheck.binding.plan import Plan, parameters
from gnncheck.binding.slots import NodePairs
from gnncheck.options import Options
from gnncheck.reference.errors import InputError


def plans_for_example(model: Any, options: Options) -> Iterator[Plan]:
    example, names = options.example, [parameter.name for parameter in parameters(model)]
    if isinstance(example, Mapping) and example and all(key in names for key in example):
        arguments, positional = dict(example), 0
    else:
        values: Sequence[Any] = example if type(example) is tuple else [example]
        if type(example) is list and len(names) > 1:
            values = example
        labels = [*names, *(f"args[{place}]" for place in range(len(names), len(values)))]
        arguments, positional = dict(zip(labels, values, strict=False)), len(values)

    def reading(nodes_last: bool) -> Plan:
        mirror = Mirror(options)
        slots = {name: mirror.of(value, name, name) for name, value in arguments.items()}
        if options.transform is not None and not mirror.datas:
            raise InputError("transform= works on Data objects: give data= in place of the example")
        schema, evidence = read(mirror, nodes_last)
        return Plan(slots, schema, positional, evidence)

    yield (usual := reading(nodes_last=False))
    if not any(isinstance(slot, NodePairs | Matrix) for slot in usual.walk()):
        with suppress(InputError):
            yield reading(nodes_last=True)
