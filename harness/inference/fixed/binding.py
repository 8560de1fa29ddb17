"""Infers the spec of a model that is made for one fixed graph, if the model is of that sort.

Such a model *holds* its graph, or a row of weights for each node, as a recommender or a traffic
forecaster does. It is checked on the user's own graph, with the held arrays renumbered too.

Recognising such a model takes one call that runs. ``fixed_by_example`` uses the call that the user
gave. If there is none, ``fixed_by_probe`` builds a call from a spec that was inferred as usual.

``Trials`` makes trial calls of the model. A ``FixedReading`` says which arrays refer to the nodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gnncheck.encode.arguments import Encoder
from gnncheck.generators.choices import with_choices
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import OwnNodes
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.conventions import with_edge_convention
from gnncheck.inference.example.leaves import as_arguments
from gnncheck.inference.fixed.describing import call_of, spec_of
from gnncheck.inference.fixed.edges import NO_EDGES, Edges, find_edges
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.holdings import HELD_PREFIX, is_held
from gnncheck.inference.fixed.outputs import ThreeCalls, learn_outputs
from gnncheck.inference.fixed.reading import FixedReading, read_fixed_graph
from gnncheck.inference.fixed.samples import has_samples
from gnncheck.inference.symmetry.samples import marked_as_samples
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.options import Options
from gnncheck.properties.engine.model import OutsideDomain
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.signature import parameters


class FixedSpec(NamedTuple):
    """The spec of a model of one fixed graph, with what the report should say about it.

    Attributes:
        probes: the trial calls that ran under the spec.
        moved_paths: the arrays that are renumbered with the nodes, such as ``self.emb.weight``.
        edges: the edges that a case may drop, and where they are stored.
    """

    spec: Spec
    probes: list[TrialCall]
    moved_paths: list[str]
    edges: Edges

    def note_in(self, binding: Binding) -> None:
        """Add to the binding what was renumbered, what was not tried, and the laws to skip."""
        held = [path.removeprefix(HELD_PREFIX) for path in self.moved_paths if is_held(path)]
        binding.notes.append(
            f"it is made for one graph of {self.spec.examples[0].num_nodes:,} nodes, "
            f"so what it holds was renumbered with them: {listing(held, 6)}"
        )
        if self.edges is NO_EDGES:
            binding.not_tried.append("other edges: it has none that can be dropped")
        if binding.caller.transform is not None:
            binding.not_tried.append("the transform on other graphs: it was applied once, to yours")

        # `unserved` maps the name of each law that must be skipped to the reason.
        skipped_laws = {**binding.traits.unserved, "sparse_format": "it is made for one graph"}
        has_edge_list = bool(self.edges.axes)
        if not has_edge_list:
            skipped_laws["edge_order"] = "it takes no edge list"
        binding.traits = replace(binding.traits, unserved=skipped_laws)


def fixed_by_example(trials: Trials) -> FixedSpec | None:
    """The spec that the user's example shows, or None if the model is not made for one graph.

    A model that takes no arguments needs no example.
    """
    options = trials.options
    users_spec = options.get("spec")
    # Only the spec of a model of one fixed graph has a field of the kind OwnNodes.
    if users_spec is not None and not users_spec.fields_of(OwnNodes):
        return None
    model_parameters = parameters(trials.template.model)
    fixed = None
    if _example_is_the_call(options):
        arguments, positional = as_arguments(options["example"], model_parameters)
        fixed = _from_one_call(trials, arguments, positional)
    elif not model_parameters and "call" not in options:
        fixed = _from_one_call(trials, arguments={}, positional=0)
    if fixed is None and users_spec is not None:
        raise InputError(
            "the spec is of a model of one fixed graph: give that model, with the example= "
            "that the spec was inferred from"
        )
    return fixed


def fixed_by_probe(trials: Trials, spec: Spec, singles: Sequence[TrialCall]) -> FixedSpec | None:
    """Like ``fixed_by_example``, but the call is built from ``spec``, which was inferred as usual.

    ``singles`` are the trial calls, each on one graph, that have run under that spec.
    """
    if _example_is_the_call(trials.options) or "spec" in trials.options:
        return None  # fixed_by_example has already given the answer.
    graph = _possible_fixed_graph(spec, singles)
    if graph is None:
        return None
    try:
        arguments = Encoder(spec, trials.floats, transform=trials.transform).arguments([graph])
    except OutsideDomain:  # The transform refuses the graph.
        return None
    return _from_one_call(trials, arguments, spec.positional)


def _possible_fixed_graph(spec: Spec, singles: Sequence[TrialCall]) -> Graph | None:
    """A graph that the model may be made for, or None if it is known to take several sizes."""
    has_one_example = len(spec.examples) == 1
    # Trials cut large examples into small pieces, and a model of one size raises on every piece.
    # So if no trial ran, and all examples have one size, that may be the model's only size.
    examples_have_one_size = len({graph.num_nodes for graph in spec.examples}) == 1
    if has_one_example or (examples_have_one_size and not singles):
        # `adapt` gives the graph the arrays that the model takes.
        return spec.schema.adapt(spec.examples[0], np.random.default_rng(0))
    sizes_that_ran = {call.graphs[0].num_nodes for call in singles}
    if len(sizes_that_ran) == 1:
        return singles[0].graphs[0]
    return None


def _example_is_the_call(options: Options) -> bool:
    """Whether the user's example holds the model's arguments, and not the input of a transform."""
    return "example" in options and "transform" not in options


def _from_one_call(
    trials: Trials, arguments: Mapping[str, Any], positional: int
) -> FixedSpec | None:
    example = HeldExample(trials.template, arguments, positional, trials.options.get("call"))
    reading = read_fixed_graph(example)
    if reading is None:
        return None
    edges = find_edges(reading)
    fixed = _tried_out(trials, reading, edges) if edges.edge_index.numel() else None
    # A model that has stored the number of its edges, say, raises once some are dropped. It still
    # gets a spec, in which the edges are left alone.
    return fixed or _tried_out(trials, reading, NO_EDGES)


def _tried_out(trials: Trials, reading: FixedReading, edges: Edges) -> FixedSpec | None:
    """The spec whose cases drop some of these ``edges``, or None if the model raises under it.

    If there is such a spec, ``trials.fixed_graph`` stays set. All later trial calls then renumber
    the arrays that the model holds, together with its arguments.
    """
    trials.fixed_graph = call_of(reading, edges)
    spec = with_edge_convention(trials, trials.in_domain(spec_of(reading, edges)))

    calls = [[graph] for graph in _three_graphs(trials, spec)]
    probes = trials.successful_calls(spec, calls)
    if len(probes) < len(calls):
        trials.fixed_graph = None
        return None

    spec = replace(spec, outputs=learn_outputs(spec, ThreeCalls(*probes)))
    # A forecaster's input of [B, T, N, C] has B *samples*: independent features on the same graph.
    if has_samples(reading.example, spec):
        spec = marked_as_samples(spec, spec.fields_of(Drawn))
    return FixedSpec(spec, probes, reading.numbering.moved_paths, edges)


def _three_graphs(trials: Trials, spec: Spec) -> list[Graph]:
    """The user's graph as it is, then with its nodes renumbered, and then with fewer edges."""
    users_graphs = trials.samples(spec)  # Whole graphs, and not a forecaster's samples.
    as_given = users_graphs[0]
    in_another_order = spec.schema.repair(renumbered(as_given))

    rng = np.random.default_rng(0)
    with_fewer_edges = spec.schema.make_input(spec.examples[0], rng)  # Keeps a random share.
    # Every graph that is run carries a seed and a random order of its nodes, for the laws to use.
    with_fewer_edges = with_choices(with_fewer_edges, rng)
    return [as_given, in_another_order, with_fewer_edges]
