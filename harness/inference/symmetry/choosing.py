"""Chooses among the readings of an example. The rules propose, and the symmetries decide.

A *reading* says what each array of the example holds. The model *respects* it if renumbering its
nodes only reorders the outputs. A *doubt* on a reading makes any failure under it inconclusive.

A ``Proposal`` is a reading with its spec. A ``Working`` is a spec under which the model ran, with
its ``singles``: those calls, each on one graph.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.example.reading import Proposal, Reader
from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.other_readings import (
    OtherNodes,
    as_node_places,
    describe,
    nodes_that_interact,
    other_nodes,
)
from gnncheck.inference.symmetry.search import SymmetrySearch, keeps_values
from gnncheck.inference.trials import Trials, Working, nodes_of_each_type
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.errors import InputError

_RAISES_ON_ORDINARY_INPUTS = (
    "The model raised on an ordinary input that was made up like your example, so the example "
    "may have a rule that was not read. Build the arguments with call=, or confirm the reading "
    "with spec=."
)


#: The probes are the draws 0 and 1 of their sizes.
_UNTRIED_DRAW = 2
#: Calls the model as a reading's spec says. Gives None if it raises.
TryOut = Callable[[Spec], Working | None]


class _Tried(NamedTuple):
    """A reading, and how the model took it. ``working`` is None if it raised."""

    proposal: Proposal
    working: Working | None
    takes_other_sizes: bool = False
    is_respected: bool = False


def chosen_reading(reader: Reader, try_out: TryOut, trials: Trials) -> Working | None:
    """The reading whose renumberings the model respects, or else the likeliest that runs."""
    first = _tried(reader.likeliest(), try_out, trials)
    search = SymmetrySearch(ExampleCall(first.proposal.example, reader.run))

    # A search by renumbering may find the nodes elsewhere.
    other = _other_nodes(search, first, trials)
    if other is not None:
        with suppress(InputError):  # The example may make no sense with the nodes there.
            reading = reader.with_nodes_at(as_node_places(search, other.symmetries))
            second = _tried(reading, try_out, trials)
            if second.working is not None and _is_better(second, first, other):
                return _doubted_if_it_raises(second.working, trials)

    # If the likeliest runs at one size at most, a further reading that runs at several wins.
    working = first.working
    if not first.takes_other_sizes:
        for reading in reader.fallbacks(first.proposal.spec):
            fallback = try_out(reading.spec)
            if fallback is not None and fallback.takes_other_sizes:
                return fallback
            working = working or fallback

    if working is None:
        return None
    return _with_any_doubt(working, other, trials, likeliest_is_respected=first.is_respected)


def _with_any_doubt(
    working: Working, other: OtherNodes | None, trials: Trials, *, likeliest_is_respected: bool
) -> Working:
    """The reading, with a doubt if the nodes may be elsewhere or ordinary inputs make it raise."""
    if other is not None and not likeliest_is_respected:
        return working.doubted(_may_be_numbered_so(other))
    if _ran_only_on_the_example(working, trials) or _needs_one_degree(working.spec, trials):
        return working.doubted(_RAISES_ON_ORDINARY_INPUTS)
    # A model that respects no numbering at all may be faulty, which a doubt would hide.
    if not likeliest_is_respected:
        return working
    return _doubted_if_it_raises(working, trials)


def _tried(proposal: Proposal, try_out: TryOut, trials: Trials) -> _Tried:
    working = try_out(proposal.spec)
    if working is None:
        return _Tried(proposal, None)
    return _Tried(proposal, working, working.takes_other_sizes, _is_respected(working, trials))


def _other_nodes(search: SymmetrySearch, first: _Tried, trials: Trials) -> OtherNodes | None:
    """Where else the nodes may be, or None.

    If the reading is respected and runs at several sizes, only one question is left: whether its
    supposed nodes are independent samples, while the rows of another axis interact.
    """
    # Without a matrix of weights, even the channels can be renumbered, and could pass for nodes.
    has_layers = any(weight.dim() > 1 for weight in trials.template.weights)
    if not (first.takes_other_sizes and first.is_respected):
        return other_nodes(search, first.proposal, has_layers)
    if trials.options.get("training"):  # A batch norm then makes samples interact, as nodes do.
        return None
    return nodes_that_interact(search, first.proposal, has_layers)


def _is_better(second: _Tried, first: _Tried, other: OtherNodes) -> bool:
    """Whether the reading that the search found replaces the one that the rules proposed."""
    if not second.is_respected:
        return False
    if second.takes_other_sizes and not first.takes_other_sizes:
        return True
    is_made_for_one_size = first.is_respected and not first.takes_other_sizes
    if is_made_for_one_size:  # The second is then no better on either count.
        return False
    # Unless the search is clear, the first may as well be right, and the model faulty.
    return other.is_clear and not _drops_an_array(first.proposal, second.proposal)


def _doubted_if_it_raises(working: Working, trials: Trials) -> Working:
    """The reading, with a doubt if the model raises on an ordinary graph of the example's size.

    An error on a corner, such as a lone node, is a fault. Here it may be a misreading.
    """
    spec = working.spec
    size = nodes_of_each_type(spec, spec.schema.samples[0])
    try:
        trials.run(spec, [trials.graph(spec, size, variant=_UNTRIED_DRAW)])
    except OutsideDomain:  # It is denser than the example, and such limits are judged later.
        return working
    except ModelError:
        return working.doubted(_RAISES_ON_ORDINARY_INPUTS)
    return working


def _is_respected(working: Working, trials: Trials) -> bool:
    """Whether renumbering a made-up graph, and one of the user's, keeps the outputs' values.

    Which rows those values belong in is learnt later, and checked by the laws.
    """
    spec, singles = working
    made_up_and_own = [singles[0], singles[-1]] if len(singles) > 1 else singles
    for probe in made_up_and_own:
        moved = trials.successes(spec, [[spec.schema.repair(renumbered(probe.graphs[0]))]])
        if not moved or not keeps_values(probe.arrays, moved[0].arrays):
            return False
    return True


def _drops_an_array(before: Proposal, after: Proposal) -> bool:
    """Whether ``after`` takes for a constant an array that ``before`` took for a field.

    A model that reads only the first row of an array would respect that reading too.
    """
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
