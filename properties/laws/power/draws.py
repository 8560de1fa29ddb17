"""Finds out whether any of many random draws of weights lets a model tell two graphs apart.

A draw *splits* a pair if the two outputs differ, and otherwise *ties* it. Random weights are not
the best weights. So one draw that splits a pair proves that it can be split, while a tie counts
only if it lasts over many draws, and is then evidence and not proof.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.generators.features import Style
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import HOLDS, Observation
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, is_finite, rows
from gnncheck.properties.engine.tolerance import GUARDED_MEAN, Tolerance, Verdict, clear_of
from gnncheck.properties.laws.power import pairs
from gnncheck.properties.power.copies import summary
from gnncheck.reference.graphs.graph import Array, Graph

#: How many sets of weights a tie must last over.
DRAWS = 32
#: Later draws get features of these sizes. Beside small features the biases count, so a ReLU is
#: more likely to be on at one node and off at another.
_FEATURE_SCALES = (0.3, 0.1, 1.0, 0.03)
#: On graphs of up to this many nodes, any real gap is large. So a tiny gap there is taken as a tie.
#: It comes from a mean that divides by ``count + 1e-6``, to avoid a division by zero.
_TINY_NODES = 3
#: The model's copies for this many draws are cached. Most pairs are split by one of these draws.
_KEPT_DRAWS = 3
_kept: WeakKeyDictionary[Model, dict[int, Model]] = WeakKeyDictionary()


def of_graph(output: Output) -> Array:
    """The outputs for the graph and its nodes, as one vector that ignores the order of nodes."""
    levels = (Level.NODE, *pairs.GRAPH_LEVELS)
    return summary({path: part for path, part in output.items() if part.level in levels})


def of_rows(output: Output) -> Array:
    """For a model with no edges: its outputs for the whole set of rows, as one vector."""
    of_all = (part for part in output.values() if part.level not in (Level.NODE, Level.PAIR))
    return np.concatenate([part.values.ravel() for part in of_all])


def of_first_node(output: Output) -> Array:
    """The outputs for node 0, as one vector."""
    return np.hstack([rows(part)[0] for part in output.values() if part.level == Level.NODE])


def tie_tolerance(model: Model, graphs: Sequence[Graph]) -> Tolerance:
    """The tolerance within which two outputs count as a tie."""
    tolerance = Tolerance.of_floats(model.epsilon)
    if max(graph.num_nodes for graph in graphs) <= _TINY_NODES:
        return Tolerance(max(tolerance.rounding, GUARDED_MEAN.rounding))
    return tolerance


def can_split(
    model: Model,
    graphs: Sequence[Graph],
    read: Callable[[Output], Array],
    how_they_differ: str = "",
    draws: int = DRAWS,
    tolerance: Tolerance | None = None,
) -> Observation:
    """Whether some draw of weights tells the two graphs apart: HOLDS if so, BROKEN if they tie.

    Args:
        read: picks from an output the vector to compare, as ``of_graph`` does.
        how_they_differ: words for the message if no draw splits them.
    """
    tolerance = tolerance or tie_tolerance(model, graphs)
    if not model.traits.can_perturb:
        draws = 1

    ties = 0
    for drawn, (first, second) in _draws(model, graphs, draws):
        [one] = drawn([first])
        [other] = drawn([second])
        if not (is_finite(one) and is_finite(other)):
            continue
        if tolerance.agree(read(one), read(other)):
            ties += 1
        elif _ignores_numbering(drawn, first, one) and _ignores_numbering(drawn, second, other):
            return HOLDS
        else:
            return Observation(Verdict.UNSURE, "its output changes with the numbering")

    most_draws_tied = 2 * ties > draws
    if not most_draws_tied:
        return Observation(Verdict.UNSURE, "an output was not finite")
    if model.traits.can_perturb:
        if _is_faint(model, graphs, read, tolerance):
            return Observation(Verdict.UNSURE, "its output hardly changes with any input")
        strength = f"under {ties} draws of weights, which is evidence that none can do better"
    elif model.traits.has_weights:
        return Observation(Verdict.UNSURE, "its weights tie a pair, and no others could be tried")
    else:
        strength = "and there are no weights to choose, so this pair is proof"
    return Observation(Verdict.BROKEN, f"{how_they_differ}. They get one answer {strength}")


def _is_faint(
    model: Model, graphs: Sequence[Graph], read: Callable[[Output], Array], tie: Tolerance
) -> bool:
    """Whether even new features barely change the output, as after many sigmoids.

    Such a model ties every pair, which says nothing about its aggregator.
    """
    if not any(feature.rows == Level.NODE for feature in model.spec.schema.features):
        return False
    clear = clear_of(tie)  # A tolerance far wider than that of a tie.
    rng = np.random.default_rng(0)
    [labels] = pairs.colours(model.spec, graphs[:1])
    labelled = [graphs[0].with_node(label=labels)]
    for draw in range(DRAWS):
        drawn = _redrawn(model, draw)
        # The same graph twice, with new features each time.
        [one] = drawn(pairs.attach_features(model.spec, labelled, rng))
        [other] = drawn(pairs.attach_features(model.spec, labelled, rng))
        if not clear.agree(read(one), read(other)):
            return False
    return True


def _draws(
    model: Model, graphs: Sequence[Graph], count: int
) -> Iterator[tuple[Model, Sequence[Graph]]]:
    """For each draw, a copy of the model and the pair of graphs to run it on.

    The first draw has the given weights and features. Each later one has new weights, and new
    features that keep equal nodes equal. The draws are the same for every copy of the model.
    """
    yield _redrawn(model, 0), graphs
    labels = pairs.colours(model.spec, graphs)
    labelled = [graph.with_node(label=each) for graph, each in zip(graphs, labels, strict=True)]
    for draw in range(1, count):
        rng = np.random.default_rng(draw)
        style = Style(scale=_FEATURE_SCALES[draw % len(_FEATURE_SCALES)])
        yield _redrawn(model, draw), pairs.attach_features(model.spec, labelled, rng, style)


def _redrawn(model: Model, draw: int) -> Model:
    """A copy of the model with the weights of this draw. Draw 0 has the given weights."""
    kept = _kept.setdefault(model, {})
    found = kept.get(draw) or model.copy(replace(model.setup, perturbation_seed=draw))
    if draw < _KEPT_DRAWS:
        kept[draw] = found
    return found


def _ignores_numbering(model: Model, graph: Graph, output: Output) -> bool:
    """Whether a renumbered graph gets the same output. If not, a split proves nothing."""
    renumbered = graph.relabel(np.arange(graph.num_nodes)[::-1])
    renumbered = renumbered.reorder_edges(np.arange(graph.num_edges)[::-1])
    read = of_graph if model.spec.has_edges else of_rows
    [again] = model([model.spec.schema.repair(renumbered)])
    return Tolerance.of_floats(model.epsilon).agree(read(output), read(again))
