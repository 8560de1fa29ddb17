"""Helpers with which the laws of geometry try a model out before they judge it.

A *probe* is a small ordinary graph together with the model's output on it. Changing a probe shows
which inputs the model really reads. The rest of the file runs many graphs in few calls, and says
what a model's inputs and outputs are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import cycle, islice
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.features import ORDINARY
from gnncheck.generators.spec.atom_kinds import Forces, Periodic
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.nesting import Constant
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point, Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.properties.engine.findings import OutputOrError, attempt, is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, without
from gnncheck.properties.engine.sharing import cannot_batch, fits_one_call, is_same_together
from gnncheck.properties.engine.tolerance import (
    COPIED_INPUT_GAP,
    last_digits,
    plainly_the_same,
)
from gnncheck.properties.laws.evidence import once_for_each_model
from gnncheck.reference.graphs.graph import Array, Graph

AnyModel = TypeVar("AnyModel", bound=Model)
Found = TypeVar("Found")
#: Outputs whose rows are unknown, or are the nodes that a pooling layer left. Their values were
#: sorted to make them comparable, so they can no longer be rotated as vectors.
IMMOVABLE = (Level.UNKNOWN, Level.POOLED)
_PROBE_SIZES = (6, 5, 8, 7, 9)
_MOST_PROBES = 300
#: To see whether an input is read, it is multiplied by each of these. One of them shrinks it, since
#: the sides of a periodic box may have no effect until the box is small.
_OTHER_SCALES = (2, 0.3)
#: Given the shape of an input, says whether to look at that input.
_ShapeTest = Callable[[tuple[int, ...]], bool]
#: The most nodes to put in one call. Up to here, even a model that forms all pairs is cheap.
_NODES_OF_A_CALL = 320


def once_for_each_copy(compute: Callable[[Model], Found]) -> Callable[[Model], Found]:
    """Cache a function of a model, apart for each copy, since it depends on the weights."""
    known: WeakKeyDictionary[Model, Found] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(model: Model) -> Found:
        if model not in known:
            known[model] = compute(model)
        return known[model]

    return remembered


def connected_case(spec: Spec, size: int, rng: np.random.Generator) -> Graph:
    """A connected ordinary graph, as near to this size as the domain allows.

    ``with_choices`` attaches a seed and random orders of its rows, as hidden arrays. A law makes
    its random choices from those, and so makes the same ones when the case is run again.
    """
    size = max(size, spec.domain.fewest_nodes)
    size = min(size, spec.domain.max_nodes or size)
    return with_choices(spec.schema.ordinary_graph(size, rng, connected=True), rng)


@once_for_each_copy
def _probe_graphs(model: Model) -> tuple[list[Graph], np.random.Generator]:
    """The graphs drawn so far, to which :func:`probes` appends, and the generator for more.

    The graphs are kept because a model caches its outputs by the identity of the graph.
    """
    return [], np.random.default_rng(0)


def _with_small_counts(spec: Spec, graph: Graph) -> Graph:
    """Set each integer input for the whole graph, such as a charge, to its least nonzero value.

    Such a value shows in the output, and is still allowed when a supercell doubles it.
    """
    for feature in spec.schema.free_features:  # All but the positions and what goes with them.
        if feature.rows == Level.GRAPH and not feature.source.continuous:
            drawn = feature.source.draw(200, np.random.default_rng(0), ORDINARY)
            sizes = np.abs(drawn.reshape(len(drawn), -1).astype(float)).sum(axis=1)  # [200]
            smallest = np.where(sizes > 0, sizes, np.inf).argmin()
            graph = feature.put(graph, drawn[smallest])
    return graph


def probes(model: Model) -> Iterator[tuple[Graph, Output]]:
    """Ordinary graphs, each with the model's finite output. They are the same every time.

    The supply ends early once the model has failed on more graphs in a row than there are sizes.
    """
    graphs, rng = _probe_graphs(model)
    failures_in_a_row = 0
    for place, size in enumerate(islice(cycle(_PROBE_SIZES), _MOST_PROBES)):
        if place == len(graphs):
            graphs.append(_with_small_counts(model.spec, connected_case(model.spec, size, rng)))
        graph = graphs[place]
        if not model.spec.schema.admits(graph):
            continue
        [output] = attempt(partial(model, [graph]))
        if is_sound(output):
            failures_in_a_row = 0
            yield graph, output
        else:
            failures_in_a_row += 1
            if failures_in_a_row > len(_PROBE_SIZES):
                return


@once_for_each_model
def _may_share_calls(model: Model) -> bool:
    """Whether graphs get the same outputs in one call as alone, beside copies of themselves too."""
    if cannot_batch(model):
        return False
    alone = list(islice(probes(model), 2)) * 2  # Two probes, each twice.
    tolerance = last_digits(model.epsilon)

    def agree_with_alone(together: Sequence[Output]) -> bool:
        return all(
            is_sound(pooled) and tolerance.agree(part.values, pooled[path].values)
            for (_, output), pooled in zip(alone, together, strict=True)
            for path, part in without(output, IMMOVABLE).items()
        )

    return is_same_together(model, [graph for graph, _ in alone], agree_with_alone)


def outputs_or_errors(model: Model, graphs: Sequence[Graph]) -> list[OutputOrError]:
    """What each graph gets alone, from as few calls as the model allows."""
    most_nodes = max((graph.num_nodes for graph in graphs), default=1)
    per_call = max(_NODES_OF_A_CALL // most_nodes, 1)
    outputs: list[OutputOrError] = []
    for start in range(0, len(graphs), per_call):
        group = graphs[start : start + per_call]
        if len(group) > 1 and _may_share_calls(model) and fits_one_call(model.spec, group):
            together = attempt(partial(model, group), len(group))
            if not isinstance(together[0], Exception):
                outputs += together
                continue
        outputs += [attempt(partial(model, [graph]))[0] for graph in group]
    return outputs


def outputs_for(model: Model, graphs: Sequence[Graph]) -> list[Output]:
    """As :func:`outputs_or_errors`, but the first error is raised."""
    outputs = []
    for output in outputs_or_errors(model, graphs):
        if isinstance(output, Exception):
            raise output
        outputs.append(output)
    return outputs


def responsive(model: AnyModel) -> AnyModel:
    """A copy with noise on its weights, since fresh ones may leave an output at zero."""
    return cast(AnyModel, model.copy(replace(model.setup, precise=True, perturbation_seed=1)))


#: The same, but made only once, for the laws that ask several questions of one such copy.
responsive_copy = once_for_each_copy(responsive)


def scaled(values: Any, factor: float) -> Array:
    """The values times the factor, in their own dtype, so that whole numbers stay whole."""
    return np.asarray(np.multiply(values, factor), dtype=np.asarray(values).dtype)


def shows_in_an_output(
    model: Model, change: Callable[[Graph], Graph], count: int, spec: Spec | None = None
) -> bool:
    """Whether changing the graph alters the output on any of the first ``count`` probes.

    With ``spec``, the changed graph is turned into arguments by that spec.
    """
    for graph, before in islice(probes(model), count):
        [after] = attempt(partial(model, [change(graph)], spec=spec))
        if not is_sound(after) or _differ_at_all(comparable(model, graph, before), after):
            return True
    return False


def read_graph_values(model: Model, has_wanted_shape: _ShapeTest = lambda shape: True) -> list[str]:
    """The names of the whole-graph inputs that the model reads, and that no motion changes.

    A *motion* is a rotation, a reflection or a shift of the positions.

    Data sets carry many inputs, such as targets and their weights, that a model never reads.
    """

    def are_read(names: Sequence[str]) -> bool:
        def rescaled(factor: float, graph: Graph) -> Graph:
            return graph.with_whole(**{name: scaled(graph.whole[name], factor) for name in names})

        return any(shows_in_an_output(model, partial(rescaled, f), count=3) for f in _OTHER_SCALES)

    names = [
        field.name
        for field in model.spec.fields_of(Drawn, Level.GRAPH)
        if not isinstance(field.kind, Spatial | Periodic) and has_wanted_shape(field.row_shape)
    ]
    # Most models read none of them, and changing them all at once shows that in a few calls.
    if not names or not are_read(names):
        return []
    return [name for name in names if are_read([name])]


def reads_constants(model: Model, has_wanted_shape: _ShapeTest = lambda shape: True) -> bool:
    """Whether the model reads an argument that is a constant array, such as the sides of a box."""

    def rescaled(factor: float, path: str, part: Any) -> Any:
        if isinstance(part, Constant) and part.dtype and has_wanted_shape(np.shape(part.value)):
            return replace(part, value=scaled(part.value, factor).tolist())
        return part

    specs = (model.spec.with_inputs(partial(rescaled, factor)) for factor in _OTHER_SCALES)
    others = (spec for spec in specs if spec != model.spec)
    return any(
        shows_in_an_output(model, lambda graph: graph, count=1, spec=spec) for spec in others
    )


def comparable(model: Model, graph: Graph, output: Output) -> Output:
    """The output without its parts that are positions, or that only hand back an input."""
    inputs = [each for rows in ("node", "edge", "graph") for each in graph.arrays(rows).values()]
    points = outputs_of(model.spec, Point)

    def is_input(values: Array) -> bool:
        alike = (each.reshape(values.shape) for each in inputs if each.size == values.size)
        return any(
            (np.abs(each - values) <= COPIED_INPUT_GAP * np.abs(values)).all() for each in alike
        )

    return {
        path: part
        for path, part in output.items()
        if path not in points and not is_input(part.values)
    }


def _differ_at_all(first: Output, second: Output) -> bool:
    """Whether any part of the first is not exactly that of the second."""
    return any(not np.array_equal(part.values, second[path].values) for path, part in first.items())


def agree(model: Model, expected: Output, actual: OutputOrError) -> bool:
    """Whether two outputs are roughly equal. This is for learning a convention, not judging."""
    tolerance = plainly_the_same(model.epsilon)
    if not expected or not is_sound(actual):
        return False
    return all(tolerance.agree(part.values, actual[path].values) for path, part in expected.items())


def space_of(model: Model) -> Space:
    """The model's points and cell. Only for a law that has ``needs_space``."""
    space = model.spec.schema.space
    assert space is not None
    return space


def outputs_of(spec: Spec, kind: type) -> Sequence[str]:
    """The paths of the outputs of one kind."""
    return [path for path, field in spec.outputs.items() if isinstance(field.kind, kind)]


def gives_forces(model: Model) -> bool:
    return bool(outputs_of(model.spec, Forces))


def has_space(model: Model) -> bool:
    return model.spec.schema.space is not None


def needs_space(model: Model) -> str | None:
    """The reason to skip a law that needs positions, or None if the model takes them."""
    if has_space(model):
        return None
    return "no input is known to hold coordinates: name it with positions="
