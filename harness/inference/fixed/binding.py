"""Gives a model of one fixed graph its spec, and the way in which it is called."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gnncheck.encode.arguments import Encoder
from gnncheck.encode.tensors import name_of_dtype
from gnncheck.generators.choices import with_choices
from gnncheck.generators.fixed_graph import BLOCK, OWN
from gnncheck.generators.spec.field import MAX_WIDTH, Field, Guess
from gnncheck.generators.spec.layouts import Joined
from gnncheck.generators.spec.nesting import Constant, Given
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends, OwnEdges, OwnNodes
from gnncheck.generators.spec.value_kinds import Drawn, Scalar
from gnncheck.inference.conventions import with_edge_convention
from gnncheck.inference.example.fitting import fitted
from gnncheck.inference.example.leaves import as_arguments
from gnncheck.inference.fixed.calls import FixedGraph
from gnncheck.inference.fixed.edges import NO_EDGES, Edges, find_edges
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.holdings import HELD, module_of
from gnncheck.inference.fixed.nodes import is_dense_floats
from gnncheck.inference.fixed.outputs import learn_outputs
from gnncheck.inference.fixed.reading import FixedReading, read_fixed_graph
from gnncheck.inference.fixed.samples import has_samples
from gnncheck.inference.symmetry.places import Axis
from gnncheck.inference.symmetry.samples import marked_as_samples
from gnncheck.inference.trials import Probe, Trials
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.graph import Graph, is_symmetric
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.signature import parameters


class FixedSpec(NamedTuple):
    """A spec with its outputs, the calls that ran, and what the report should say of them."""

    spec: Spec
    probes: list[Probe]
    moved: list[str]
    edges: Edges

    def note_in(self, binding: Binding) -> None:
        held = [path.removeprefix(HELD) for path in self.moved if path.startswith(HELD)]
        binding.notes.append(
            f"it is made for one graph of {self.spec.examples[0].num_nodes:,} nodes, "
            f"so what it holds was renumbered with them: {listing(held, 6)}"
        )
        if self.edges is NO_EDGES:
            binding.not_tried.append("other edges: it has none that can be dropped")
        unserved = {**binding.traits.unserved, "sparse_format": "it is made for one graph"}
        if not self.edges.axes:
            unserved["edge_order"] = "it takes no edge list"
        binding.traits = replace(binding.traits, unserved=unserved)


def fixed_by_example(trials: Trials) -> FixedSpec | None:
    """From the user's example. A model that takes no arguments needs none."""
    options, found = trials.options, parameters(trials.template.model)
    if options.keys() & {"call", "transform"}:
        return None
    spec = options.get("spec")
    if spec is not None and not spec.fields_of(OwnNodes):
        return None
    fixed = None
    if "example" in options:
        fixed = _fixed_spec(trials, *as_arguments(options["example"], found))
    elif not found:
        fixed = _fixed_spec(trials, {}, 0)
    if fixed is None and spec is not None:
        raise InputError(
            "the spec is of a model of one fixed graph: give that model, with the example= "
            "that the spec was inferred from"
        )
    return fixed


def fixed_by_probe(trials: Trials, spec: Spec, singles: Sequence[Probe]) -> FixedSpec | None:
    """With no example: from the one graph of the user's data, or the one size that it runs on."""
    if trials.options.keys() & {"example", "spec", "call", "transform"}:
        return None
    if len(spec.examples) == 1:
        graph = spec.schema.adapt(spec.examples[0], np.random.default_rng(0))
    elif len({probe.graphs[0].num_nodes for probe in singles}) == 1:
        graph = singles[0].graphs[0]
    else:
        return None
    return _fixed_spec(trials, Encoder(spec, trials.floats).arguments([graph]), spec.positional)


def _fixed_spec(trials: Trials, arguments: Mapping[str, Any], positional: int) -> FixedSpec | None:
    """None unless the call shows a model of one fixed graph. If so, ``trials`` call it as one."""
    if module_of(trials.template.model) is None:
        return None
    reading = read_fixed_graph(trials.template, arguments, positional)
    if reading is None:
        return None
    keeps_state = _keeps_state(reading.example)
    found = find_edges(reading)
    # A model that has counted its edges, say, runs on no other graph.
    candidates = [found, NO_EDGES] if found.ends.numel() else [NO_EDGES]
    for edges in candidates:
        spec, fixed_graph = _described(reading, edges)
        trials.fixed_graph = replace(fixed_graph, keeps_state=keeps_state)
        spec = with_edge_convention(trials, trials.in_domain(spec))
        rng = np.random.default_rng(0)
        own, thinner = trials.samples(spec)[0], spec.schema.make_input(spec.examples[0], rng)
        graphs = [own, spec.schema.repair(renumbered(own)), with_choices(thinner, rng)]
        probes = trials.successes(spec, [[graph] for graph in graphs])
        if len(probes) == len(graphs):
            spec = replace(spec, outputs=learn_outputs(spec, *probes))
            moved = list(dict.fromkeys(place.path for place in reading.numbering.places))
            if has_samples(reading.example, spec):
                spec = marked_as_samples(spec, spec.fields_of(Drawn))
            return FixedSpec(spec, probes, moved, edges)
    trials.fixed_graph = None
    return None


def _described(reading: FixedReading, edges: Edges) -> tuple[Spec, FixedGraph]:
    """Features of the nodes become fields, which are drawn. The rest is given, and renumbered."""
    example, (whole, *blocks) = reading.example, reading.numbering.blocks
    count = whole.size
    inputs: dict[str, Any] = {}
    node_arrays = {OWN: np.arange(count)}
    for name, value in example.arguments.items():
        places = [each for each in (*reading.numbering.places, *edges.axes) if each.path == name]
        is_on_one_axis = len(places) == 1 and places[0] in whole.places
        if is_on_one_axis and isinstance(places[0], Axis) and _can_be_drawn(value, count):
            rows = example.arrays[name].movedim(places[0].axis, 0)  # [N, ...]
            is_flat = name in example.flat_shapes
            if is_flat:  # A flat field merges the nodes with the first axis of their rows.
                rows = rows.movedim(-1, 1)
            node_arrays[name] = to_array(rows)
            inputs[name] = _node_field(value, tuple(rows.shape[1:]), places[0].axis, is_flat)
        elif isinstance(value, str | int | float | None):
            inputs[name] = Constant(value)
        else:
            inputs[name] = Given(value)

    guess = Guess("The model holds arrays for these nodes", reading.doubt)
    inputs["node_order"] = Field("node", OwnNodes(holds_graph=edges.are_held), guess=guess)
    if edges.axes:
        inputs["kept_edges"] = Field("edge", OwnEdges())
    elif edges.matrices:
        inputs["kept_edges"] = Field("edge", Ends(), axes=(1,))
    order = {}
    if any(block.size < count for block in blocks):
        node_arrays[BLOCK] = np.repeat(np.arange(len(blocks)), [block.size for block in blocks])
        order = {"node": BLOCK}

    ends = to_array(edges.ends)
    graph = Graph(
        count,
        ends,
        directed=not is_symmetric(ends, count),
        node=node_arrays,
        edge={OWN: np.arange(ends.shape[1])},
    )
    spec = fitted(Spec(inputs=inputs, positional=example.positional), [graph], declared=[])
    spec = replace(spec, order=order, extent=None, batches=str(Batching.NONE))

    undrawn = tuple(place for place in whole.places if place.path not in node_arrays)
    names = tuple(example.arguments)[: example.positional]
    all_blocks = (whole._replace(places=undrawn), *blocks)
    return spec, FixedGraph(names, all_blocks, edges.axes, edges.matrices)


def _can_be_drawn(value: Any, num_nodes: int) -> bool:
    is_floats = isinstance(value, Tensor) and is_dense_floats(value)
    return is_floats and prod(value.shape) <= MAX_WIDTH * num_nodes


def _node_field(value: Tensor, shape: tuple[int, ...], axis: int, is_flat: bool) -> Field:
    return Field(
        "node",
        Scalar(),
        shape=shape,
        layout=Joined(flat=is_flat),
        axes=(axis,) if axis else None,
        dtype=name_of_dtype(value.dtype),
        requires_grad=value.requires_grad,
        guess=Guess("It has a row for each node"),
    )


def _keeps_state(example: HeldExample) -> bool:
    """Whether a call on the same graph, with other features, changes the next one's output."""
    others = {path: array / 2 for path, array in example.given.items() if _is_signal(array)}
    used = example.template.copy()
    example.outputs(others, used)
    first, second = example.outputs({}), example.outputs({}, used)
    if first is None or second is None or first.keys() != second.keys():
        return True
    return not all(ROUGHLY.agree(first[path], second[path]) for path in first)


def _is_signal(array: Tensor) -> bool:
    """Not a matrix, an edge list or its weights, which the model may cache."""
    return is_dense_floats(array) and array.dim() > 1 and array.shape[-1] != array.shape[-2]
