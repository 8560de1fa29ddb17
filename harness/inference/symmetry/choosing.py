"""Chooses among the readings of an example. The rules propose, and the symmetries decide."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.example.reading import Proposal, Reader
from gnncheck.inference.symmetry.calls import ExampleCall, comparable
from gnncheck.inference.symmetry.other_readings import (
    OtherNodes,
    as_node_places,
    describe,
    nodes_that_interact,
    other_nodes,
)
from gnncheck.inference.symmetry.search import SymmetrySearch, holds_same_values
from gnncheck.inference.trials import Probe, Trials
from gnncheck.inference.unfinished import with_doubt
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.errors import InputError

_RAISES_ON_ORDINARY_INPUTS = (
    "The model raised on an ordinary input that was made up like your example, so the example "
    "may have a rule that was not read. Build the arguments with call=, or confirm the reading "
    "with spec=."
)


class Working(NamedTuple):
    """A spec under which the model ran, with those calls, each on one graph."""

    spec: Spec
    singles: list[Probe]

    @property
    def takes_other_sizes(self) -> bool:
        return len({probe.graphs[0].num_nodes for probe in self.singles}) > 1

    def doubted(self, doubt: str) -> "Working":
        return self._replace(spec=with_doubt(self.spec, doubt))


#: Calls the model as a reading's spec says. Gives None if it raises.
TryOut = Callable[[Spec], Working | None]


def chosen_reading(reader: Reader, try_out: TryOut, trials: Trials) -> Working | None:
    """The reading whose renumberings the model respects, or else the likeliest that runs."""
    proposal = reader.likeliest()
    first = try_out(proposal.spec)
    is_flexible = first is not None and first.takes_other_sizes
    is_respected = first is not None and _is_respected(first, trials)
    search = SymmetrySearch(ExampleCall(proposal.example, reader.run))
    has_layers = any(weight.dim() > 1 for weight in trials.template.weights)
    if is_flexible and is_respected:
        # In training, a norm makes samples interact too.
        is_training = trials.options.get("training")
        other = None if is_training else nodes_that_interact(search, proposal, has_layers)
    else:
        other = other_nodes(search, proposal, has_layers)
    if other is not None:
        with suppress(InputError):
            reading = reader.with_nodes_at(as_node_places(search, other.symmetries))
            second = try_out(reading.spec)
            if second is not None and _is_respected(second, trials):
                runs_better = second.takes_other_sizes and not is_flexible
                is_clear = other.is_clear and not _drops_an_array(proposal, reading)
                fit_at_one_size = is_respected and not is_flexible
                if runs_better or (is_clear and not fit_at_one_size):
                    return _doubted_if_it_raises(second, trials)

    if not is_flexible:
        for reading in reader.fallbacks(proposal.spec):
            fallback = try_out(reading.spec)
            if fallback is not None and fallback.takes_other_sizes:
                return fallback
            first = first or fallback
    if first is None:
        return None
    if other is not None and not is_respected:
        return first.doubted(_may_be_numbered_so(other))
    if _ran_only_on_the_example(first, trials) or _needs_one_degree(first.spec, trials):
        return first.doubted(_RAISES_ON_ORDINARY_INPUTS)
    return _doubted_if_it_raises(first, trials) if is_respected else first


def _doubted_if_it_raises(working: Working, trials: Trials) -> Working:
    """An error on a corner, such as a lone node, is a fault. On an ordinary graph, a doubt."""
    spec = working.spec
    size = spec.schema.samples[0].num_nodes // max(len(spec.node_types), 1)
    try:
        trials.run(spec, [trials.graph(spec, size, variant=2)])
    except OutsideDomain:  # It is denser than the example, and such limits are judged later.
        return working
    except ModelError:
        return working.doubted(_RAISES_ON_ORDINARY_INPUTS)
    return working


def _is_respected(working: Working, trials: Trials) -> bool:
    """Whether renumbering a made-up graph, and one of the user's, keeps the outputs' values.

    Which rows those values belong in is learnt later, and checked by the laws.
    """
    spec = working.spec
    for probe in _first_and_last(working.singles):
        moved = trials.successes(spec, [[spec.schema.repair(renumbered(probe.graphs[0]))]])
        if not moved:
            return False
        before, after = comparable(dict(probe.arrays)), moved[0].arrays
        if not all(p in after and holds_same_values(before[p], after[p]) for p in before):
            return False
    return True


def _first_and_last(probes: Sequence[Probe]) -> Sequence[Probe]:
    return [probes[0], probes[-1]] if len(probes) > 1 else probes


def _drops_an_array(before: Proposal, after: Proposal) -> bool:
    """A model that reads only the first row of an array treats it as a constant too."""
    parts = after.example.parts_by_path()
    return any(
        isinstance(part, Field) and not isinstance(parts.get(path, part), Field)
        for path, part in before.example.parts_by_path().items()
    )


def _ran_only_on_the_example(working: Working, trials: Trials) -> bool:
    own = trials.samples(working.spec)
    return all(probe.graphs[0] in own for probe in working.singles)


def _needs_one_degree(spec: Spec, trials: Trials) -> bool:
    """Whether all of the user's nodes have k neighbours, and it raises once one has fewer."""
    if not spec.has_free_edges or spec.node_types:
        return False
    own = trials.samples(spec)
    in_degrees = [np.bincount(graph.edge_index[1], minlength=graph.num_nodes) for graph in own]
    degrees = np.unique(np.concatenate(in_degrees))
    if len(degrees) != 1 or degrees[0] < 2:  # One fewer would leave a lone node, which is a corner.
        return False
    thinner = spec.schema.repair(own[0].without_edges([0]))
    return not trials.successes(spec, [[thinner]])


def _may_be_numbered_so(other: OtherNodes) -> str:
    places = "; and ".join(map(describe, other.symmetries))
    return (
        f"The model does respect another renumbering, of {places}. If those are the nodes, say so "
        "with inputs= or spec=. If the reading is right, pass it as spec=report.spec."
    )
