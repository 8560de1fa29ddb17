"""The ways in: finds a call that may show a model of one fixed graph, and tries its spec out."""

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
from gnncheck.inference.fixed.holdings import HELD
from gnncheck.inference.fixed.outputs import learn_outputs
from gnncheck.inference.fixed.reading import FixedReading, read_fixed_graph
from gnncheck.inference.fixed.samples import has_samples
from gnncheck.inference.symmetry.samples import marked_as_samples
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.options import Options
from gnncheck.properties.engine.model import OutsideDomain
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.errors import InputError, listing
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.signature import parameters


class FixedSpec(NamedTuple):
    """A spec with its outputs, the calls that ran, and what the report should say of them."""

    spec: Spec
    probes: list[TrialCall]
    moved: list[str]
    edges: Edges

    def note_in(self, binding: Binding) -> None:
        """Add to the binding what was renumbered, what was not tried, and the laws to skip."""
        held = [path.removeprefix(HELD) for path in self.moved if path.startswith(HELD)]
        binding.notes.append(
            f"it is made for one graph of {self.spec.examples[0].num_nodes:,} nodes, "
            f"so what it holds was renumbered with them: {listing(held, 6)}"
        )
        if self.edges is NO_EDGES:
            binding.not_tried.append("other edges: it has none that can be dropped")
        if binding.caller.transform is not None:
            binding.not_tried.append("the transform on other graphs: it was applied once, to yours")
        unserved = {**binding.traits.unserved, "sparse_format": "it is made for one graph"}
        if not self.edges.axes:
            unserved["edge_order"] = "it takes no edge list"
        binding.traits = replace(binding.traits, unserved=unserved)


def fixed_by_example(trials: Trials) -> FixedSpec | None:
    """The spec that the user's example shows, or None if the model is not for one graph.

    A model that takes no arguments needs no example.
    """
    options, named = trials.options, parameters(trials.template.model)
    spec = options.get("spec")
    if spec is not None and not spec.fields_of(OwnNodes):
        return None
    fixed = None
    if _has_plain_example(options):
        fixed = _fixed_spec(trials, *as_arguments(options["example"], named))
    elif not named and "call" not in options:
        fixed = _fixed_spec(trials, arguments={}, positional=0)
    if fixed is None and spec is not None:
        raise InputError(
            "the spec is of a model of one fixed graph: give that model, with the example= "
            "that the spec was inferred from"
        )
    return fixed


def fixed_by_probe(trials: Trials, spec: Spec, singles: Sequence[TrialCall]) -> FixedSpec | None:
    """The same from the arguments that an ordinary spec builds, if only one size is known.

    ``singles`` are the calls that ran under that spec.
    """
    if _has_plain_example(trials.options) or "spec" in trials.options:
        return None
    sizes_of_examples = {graph.num_nodes for graph in spec.examples}
    sizes_that_ran = {probe.graphs[0].num_nodes for probe in singles}
    if len(spec.examples) == 1 or (len(sizes_of_examples) == 1 and not singles):
        graph = spec.schema.adapt(spec.examples[0], np.random.default_rng(0))
    elif len(sizes_that_ran) == 1:
        graph = singles[0].graphs[0]
    else:
        return None
    try:
        arguments = Encoder(spec, trials.floats, transform=trials.transform).arguments([graph])
    except OutsideDomain:  # The transform refuses the graph.
        return None
    return _fixed_spec(trials, arguments, spec.positional)


def _has_plain_example(options: Options) -> bool:
    """Whether the example is the call itself. With a transform, it is only the data."""
    return "example" in options and "transform" not in options


def _fixed_spec(trials: Trials, arguments: Mapping[str, Any], positional: int) -> FixedSpec | None:
    example = HeldExample(trials.template, arguments, positional, trials.options.get("call"))
    reading = read_fixed_graph(example)
    if reading is None:
        return None
    edges = find_edges(reading)
    fixed = _tried_out(trials, reading, edges) if edges.ends.numel() else None
    # A model that has counted its edges, say, runs only with all of them.
    return fixed or _tried_out(trials, reading, NO_EDGES)


def _tried_out(trials: Trials, reading: FixedReading, edges: Edges) -> FixedSpec | None:
    """The spec that may drop these edges, if the model runs on three graphs under it.

    From then on, ``trials`` call the model through a ``FixedGraph``.
    """
    trials.fixed_graph = call_of(reading, edges)
    spec = with_edge_convention(trials, trials.in_domain(spec_of(reading, edges)))
    rng = np.random.default_rng(0)
    own = trials.samples(spec)[0]
    moved = spec.schema.repair(renumbered(own))
    thinner = with_choices(spec.schema.make_input(spec.examples[0], rng), rng)
    calls = [[own], [moved], [thinner]]
    probes = trials.successful_calls(spec, calls)
    if len(probes) < len(calls):
        trials.fixed_graph = None
        return None

    spec = replace(spec, outputs=learn_outputs(spec, *probes))
    if has_samples(reading.example, spec):
        spec = marked_as_samples(spec, spec.fields_of(Drawn))
    return FixedSpec(spec, probes, reading.numbering.paths, edges)
