"""Chooses among the readings of an example, by trying each on the model.

The ``Reader`` first proposes the likeliest reading, from the shapes and values of the arrays. The
model *respects* a reading if renumbering that reading's nodes only reorders the outputs. If the
model does not, either the reading is wrong or the model has a fault. A search by renumbering then
looks for the nodes elsewhere, and may give a second reading.

If the model raises under the first reading, or runs at only one size, the reader also offers
*fallbacks*: less likely readings, such as [B, F, N] in place of [B, N, F].

Where it stays open which is to blame, the reading gets a *doubt*: a sentence for the user, which
turns any failure under that reading into "inconclusive".

A ``Proposal`` is a reading with its spec. A ``WorkingSpec`` is a spec under which the model ran,
together with those ``calls``, each of which is on a single graph.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.example.reading import Proposal, Reader
from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.other_axes import nodes_in_place_of_samples
from gnncheck.inference.symmetry.other_nodes import OtherNodes
from gnncheck.inference.symmetry.other_readings import find_other_nodes
from gnncheck.inference.symmetry.same_outputs import keeps_values
from gnncheck.inference.symmetry.search import SymmetrySearch
from gnncheck.inference.trials import Trials, WorkingSpec, nodes_of_each_type
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.errors import InputError

#: The doubt for a reading under which the model raises on graphs that it should take.
_RAISES_ON_ORDINARY_INPUTS = (
    "The model raised on an ordinary input that was made up like your example, so the example "
    "may have a rule that was not read. Build the arguments with call=, or confirm the reading "
    "with spec=."
)
#: ``Trials.graph`` draws a different graph for each ``variant``. Earlier trials used 0 and 1.
_UNTRIED_VARIANT = 2
#: Calls the model on a few graphs, as a spec says. Gives None if the model raises.
TryOut = Callable[[Spec], WorkingSpec | None]


class _TriedReading(NamedTuple):
    """A reading, and how the model behaved under it. ``working`` is None if the model raised."""

    proposal: Proposal
    working: WorkingSpec | None
    takes_other_sizes: bool = False  # The model ran on more than one number of nodes.
    is_respected: bool = False


def chosen_reading(reader: Reader, try_out: TryOut, trials: Trials) -> WorkingSpec | None:
    """The reading that the model respects, or else the likeliest under which it runs, or None."""
    first = _tried(reader.likeliest(), try_out, trials)
    search = SymmetrySearch(ExampleCall(first.proposal.example, reader.run))

    # If the search finds the nodes elsewhere, read the example again with the nodes there.
    other_nodes = _other_nodes(search, first, trials)
    if other_nodes is not None:
        with suppress(InputError):  # The example may make no sense with the nodes there.
            reading = reader.with_nodes_at(other_nodes.as_known_nodes(search))
            second = _tried(reading, try_out, trials)
            if second.working is not None and _is_better(second, first, other_nodes):
                return _doubted_if_a_new_graph_raises(second.working, trials)

    # If the first reading runs at one size at most, any fallback that runs at several sizes wins.
    working = first.working
    if not first.takes_other_sizes:
        for reading in reader.fallbacks(first.proposal.spec):
            fallback = try_out(reading.spec)
            if fallback is not None and fallback.takes_other_sizes:
                return fallback
            working = working or fallback
    if working is None:
        return None

    # What is left is the first reading, or a fallback if the first did not run at all. It gets a
    # doubt if there is a sign of a misreading. Renumbering was tried only under the first reading,
    # so `first.is_respected` is False for any fallback.
    if other_nodes is not None and not first.is_respected:
        return working.doubted(_nodes_may_be_elsewhere(other_nodes))
    if _ran_only_on_the_example(working, trials) or _needs_one_degree(working.spec, trials):
        return working.doubted(_RAISES_ON_ORDINARY_INPUTS)
    if first.is_respected:
        return _doubted_if_a_new_graph_raises(working, trials)
    # No renumbering was found that the model respects. A doubt would hide its likely fault.
    return working


def _tried(proposal: Proposal, try_out: TryOut, trials: Trials) -> _TriedReading:
    working = try_out(proposal.spec)
    if working is None:
        return _TriedReading(proposal, None)
    is_respected = _is_respected(working, trials)
    return _TriedReading(proposal, working, working.takes_other_sizes, is_respected)


def _other_nodes(search: SymmetrySearch, first: _TriedReading, trials: Trials) -> OtherNodes | None:
    """Where the nodes may be, if not where the first reading has them."""
    # A model with no weight matrix treats all channels alike. Its channels can then be renumbered
    # too, and the search must not take them for nodes.
    has_weight_matrix = any(weight.dim() > 1 for weight in trials.template.weights)
    seems_right = first.takes_other_sizes and first.is_respected
    if not seems_right:
        return find_other_nodes(search, first.proposal, has_weight_matrix)

    # The rows of an ordinary batch, as in [B, F], can also be renumbered and vary in number. So the
    # supposed nodes may be such *samples*. The sign is that they do not affect each other. That
    # sign is lost in training mode, where a batch norm mixes the rows of a batch.
    if trials.options.get("training"):
        return None
    return nodes_in_place_of_samples(search, first.proposal, has_weight_matrix)


def _is_better(second: _TriedReading, first: _TriedReading, other_nodes: OtherNodes) -> bool:
    """Whether the second reading, which was made from ``other_nodes``, replaces the first."""
    if not second.is_respected:
        return False
    if not first.takes_other_sizes:
        if second.takes_other_sizes:
            return True
        if first.is_respected:  # Both are respected and run at one size, so nothing is gained.
            return False
    # It may be that the first reading is right and the model has a fault. So ask for good evidence.
    return other_nodes.is_convincing and not _makes_a_constant(first.proposal, second.proposal)


def _makes_a_constant(before: Proposal, after: Proposal) -> bool:
    """Whether ``after`` takes for a constant an array that ``before`` took for a field.

    A faulty model that reads only the first row of that array would respect ``after`` too.
    """
    parts_after = after.example.parts_by_path()
    for path, part in before.example.parts_by_path().items():
        if isinstance(part, Field) and not isinstance(parts_after.get(path, part), Field):
            return True
    return False


def _is_respected(working: WorkingSpec, trials: Trials) -> bool:
    """Whether renumbering a made-up graph, and one of the user's, keeps the outputs' values.

    The values may come back in any order. Which rows they belong in is checked later, by the laws.
    """
    spec, singles = working
    # The calls on made-up graphs come first, and the call on the user's own graph comes last.
    made_up_and_own = [singles[0], singles[-1]] if len(singles) > 1 else singles
    for call in made_up_and_own:
        renumbered_graph = spec.schema.repair(renumbered(call.graphs[0]))
        ran = trials.successful_calls(spec, [[renumbered_graph]])
        if not ran or not keeps_values(call.arrays, ran[0].arrays):
            return False
    return True


def _doubted_if_a_new_graph_raises(working: WorkingSpec, trials: Trials) -> WorkingSpec:
    """The reading, with a doubt if the model raises on an ordinary graph of the example's size.

    An error on an unusual graph, as with an isolated node, is a fault. An error on an ordinary
    graph more likely means that the example follows some rule that the reading missed.
    """
    spec = working.spec
    users_graph = spec.schema.samples[0]  # These samples are whole graphs, and not rows of a batch.
    size = nodes_of_each_type(spec, users_graph)
    try:
        trials.run(spec, [trials.graph(spec, size, variant=_UNTRIED_VARIANT)])
    except OutsideDomain:  # The graph is denser than the example. Such limits are judged later.
        return working
    except ModelError:
        return working.doubted(_RAISES_ON_ORDINARY_INPUTS)
    return working


def _ran_only_on_the_example(working: WorkingSpec, trials: Trials) -> bool:
    users_graphs = trials.samples(working.spec)
    return all(call.graphs[0] in users_graphs for call in working.calls)


def _needs_one_degree(spec: Spec, trials: Trials) -> bool:
    """Whether all the user's nodes have k neighbours, and the model raises if one has fewer."""
    can_drop_an_edge = spec.has_free_edges  # Edges that follow from a cutoff cannot be dropped.
    if not can_drop_an_edge or spec.node_types:
        return False
    users_graphs = trials.samples(spec)
    in_degrees = [
        np.bincount(each.edge_index[1], minlength=each.num_nodes) for each in users_graphs
    ]
    degrees = np.unique(np.concatenate(in_degrees))
    # With k = 1, dropping an edge leaves a node with no neighbour, and to raise on that is a fault.
    if len(degrees) != 1 or degrees[0] < 2:
        return False
    with_an_edge_fewer = spec.schema.repair(users_graphs[0].without_edges([0]))
    return not trials.successful_calls(spec, [[with_an_edge_fewer]])


def _nodes_may_be_elsewhere(other_nodes: OtherNodes) -> str:
    return (
        f"The model does respect another renumbering, of {other_nodes.describe()}. If those are "
        "the nodes, say so with inputs= or spec=. If the reading is right, print report.spec "
        "and pass that code as spec=."
    )
