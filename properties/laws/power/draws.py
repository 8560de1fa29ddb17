"""Whether any of many draws of weights tells two graphs apart.

Random weights are not the best weights. So one draw that splits a pair proves that it can be
split, while a tie counts only if it lasts over many draws, and is then evidence.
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
from gnncheck.properties.engine.tolerance import Tolerance, Verdict
from gnncheck.properties.laws.power import pairs
from gnncheck.properties.power.copies import summary
from gnncheck.reference.graphs.graph import Array, Graph

#: How many sets of weights a tie must last over.
DRAWS = 32
#: Beside small features the biases count, so a ReLU is more likely to switch between two nodes.
_SCALES = (0.3, 0.1, 1.0, 0.03)
#: On graphs this small no real gap is faint, so a faint one is only the guard of a division.
_TINY_NODES = 3
#: A tie counts where other features move the output by so many tolerances, or by this share.
_CLEAR_FACTOR, _ALWAYS_CLEAR = 1e4, 1e-2
#: Most pairs are split by one of the first draws. Later ones are not worth their memory.
_KEPT_DRAWS = 3
_kept: WeakKeyDictionary[Model, dict[int, Model]] = WeakKeyDictionary()


def of_graph(output: Output) -> Array:
    """All that an output says of the graph and its nodes, in no order."""
    levels = (Level.NODE, *pairs.WHOLE)
    return summary({path: part for path, part in output.items() if part.level in levels})


def of_rows(output: Output) -> Array:
    """What a model with no edges says of all its rows together, be they a graph or a group."""
    of_all = (part for part in output.values() if part.level not in (Level.NODE, Level.PAIR))
    return np.concatenate([part.values.ravel() for part in of_all])


def of_first_node(output: Output) -> Array:
    return np.hstack([rows(part)[0] for part in output.values() if part.level == Level.NODE])


def tie_tolerance(model: Model, graphs: Sequence[Graph]) -> Tolerance:
    """Within which two answers are one."""
    tolerance = Tolerance.of_floats(model.epsilon)
    if max(graph.num_nodes for graph in graphs) <= _TINY_NODES:
        return Tolerance(max(tolerance.rounding, pairs.GUARDED_MEAN.rounding))
    return tolerance


def can_split(
    model: Model,
    graphs: Sequence[Graph],
    read: Callable[[Output], Array],
    tie: str,
    draws: int = DRAWS,
    tolerance: Tolerance | None = None,
) -> Observation:
    """Whether some draw tells the graphs apart by what is ``read``. ``tie`` names what is tied."""
    tolerance = tolerance or tie_tolerance(model, graphs)
    draws, ties = draws if model.traits.can_perturb else 1, 0
    for drawn, (first, second) in _draws(model, graphs, draws):
        [one], [other] = drawn([first]), drawn([second])
        if not (is_finite(one) and is_finite(other)):
            continue
        if tolerance.agree(read(one), read(other)):
            ties += 1
        elif _ignores_numbering(drawn, first, one) and _ignores_numbering(drawn, second, other):
            return HOLDS
        else:
            return Observation(Verdict.UNSURE, "its output changes with the numbering")
    if 2 * ties <= draws:
        return Observation(Verdict.UNSURE, "an output was not finite")
    if model.traits.can_perturb:
        if _is_faint(model, graphs, read, tolerance):
            return Observation(Verdict.UNSURE, "its output hardly changes with any input")
        strength = f"under {ties} draws of weights, which is evidence that none can do better"
    elif model.traits.has_weights:
        return Observation(Verdict.UNSURE, "its weights tie a pair, and no others could be tried")
    else:
        strength = "and there are no weights to choose, so this pair is proof"
    return Observation(Verdict.BROKEN, f"{tie}. They get one answer {strength}")


def _is_faint(
    model: Model, graphs: Sequence[Graph], read: Callable[[Output], Array], tie: Tolerance
) -> bool:
    """Whether even other features barely show, as behind many sigmoids. Any pair then ties."""
    if not any(feature.rows == Level.NODE for feature in model.spec.schema.features):
        return False
    clear = Tolerance(min(_CLEAR_FACTOR * tie.rounding, _ALWAYS_CLEAR))
    [labels], rng = pairs.colours(model.spec, graphs[:1]), np.random.default_rng(0)
    labelled = [graphs[0].with_node(label=labels)]
    for draw in range(DRAWS):
        drawn = _redrawn(model, draw)
        [one], [other] = (drawn(pairs.attach_features(model.spec, labelled, rng)) for _ in range(2))
        if not clear.agree(read(one), read(other)):
            return False
    return True


def _draws(
    model: Model, graphs: Sequence[Graph], count: int
) -> Iterator[tuple[Model, Sequence[Graph]]]:
    """The given weights with the graphs, then other weights with other features on them.

    They are the same whichever copy of the model is asked.
    """
    yield _redrawn(model, 0), graphs
    labels = pairs.colours(model.spec, graphs)
    labelled = [graph.with_node(label=each) for graph, each in zip(graphs, labels, strict=True)]
    for draw in range(1, count):
        rng, style = np.random.default_rng(draw), Style(scale=_SCALES[draw % len(_SCALES)])
        yield _redrawn(model, draw), pairs.attach_features(model.spec, labelled, rng, style)


def _redrawn(model: Model, draw: int) -> Model:
    kept = _kept.setdefault(model, {})
    found = kept.get(draw) or model.copy(replace(model.setup, perturbation_seed=draw))
    if draw < _KEPT_DRAWS:
        kept[draw] = found
    return found


def _ignores_numbering(model: Model, graph: Graph, output: Output) -> bool:
    """A model that tells a graph from its own renumbering proves nothing by a split."""
    renumbered = graph.relabel(np.arange(graph.num_nodes)[::-1])
    renumbered = renumbered.reorder_edges(np.arange(graph.num_edges)[::-1])
    read = of_graph if model.spec.has_edges else of_rows
    [again] = model([model.spec.schema.repair(renumbered)])
    return Tolerance.of_floats(model.epsilon).agree(read(output), read(again))
