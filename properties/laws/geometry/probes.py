"""What the laws of geometry ask about a model before they start."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import cycle, islice
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.families import random_graph
from gnncheck.generators.features import ORDINARY
from gnncheck.generators.spec.atom_kinds import Forces, Periodic
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.nesting import Constant
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point, Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.properties.engine.cases import cannot_batch, fits_one_call
from gnncheck.properties.engine.findings import OutputOrError, attempt, is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, without
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.properties.laws.evidence import once_for_each_model
from gnncheck.reference.graphs.graph import Array, Graph

AnyModel = TypeVar("AnyModel", bound=Model)
Found = TypeVar("Found")
#: Sorted columns and unknown rows cannot be moved as vectors.
IMMOVABLE = (Level.UNKNOWN, Level.POOLED)
_PROBE_SIZES = (6, 5, 8, 7, 9)
_MOST_PROBES = 300
#: The sides of a box matter only once they are short.
_OTHER_SCALES = (2, 0.3)
_Shapes = Callable[[tuple[int, ...]], bool]
#: A model that compares all the nodes of a call stays cheap up to this many.
_NODES_OF_A_CALL = 320


def once_for_each_copy(survey: Callable[[Model], Found]) -> Callable[[Model], Found]:
    """For what depends on the weights or the spec, and not on the case."""
    known: WeakKeyDictionary[Model, Found] = WeakKeyDictionary()

    @wraps(survey)
    def remembered(model: Model) -> Found:
        if model not in known:
            known[model] = survey(model)
        return known[model]

    return remembered


def ordinary_graph(spec: Spec, size: int, rng: np.random.Generator) -> Graph:
    """A connected input of about this size, with nothing special about its positions."""
    domain = spec.domain
    size = max(size, domain.min_nodes, domain.min_degree + 1)
    size = min(size, domain.max_nodes or size)
    linked = (random_graph(size, rng).adjacency() > 0) | np.eye(size, k=1, dtype=bool)
    structure = domain.repair(Graph.from_adjacency(linked | linked.T), rng)
    return with_choices(spec.schema.make_input(domain.vary(structure, rng), rng), rng)


@once_for_each_copy
def _probe_graphs(model: Model) -> tuple[list[Graph], np.random.Generator]:
    """Those drawn so far, and their stream. A model remembers its answer to the same object."""
    return [], np.random.default_rng(0)


def _with_small_counts(spec: Spec, graph: Graph) -> Graph:
    """A whole number such as a charge is made the least but zero: it shows, and can be doubled."""
    for feature in spec.schema.free_features:
        if feature.rows == Level.GRAPH and not feature.source.continuous:
            drawn = feature.source.draw(200, np.random.default_rng(0), ORDINARY)
            sizes = np.abs(drawn.reshape(len(drawn), -1).astype(float)).sum(axis=1)
            graph = feature.put(graph, drawn[np.where(sizes > 0, sizes, np.inf).argmin()])
    return graph


def probes(model: Model) -> Iterator[tuple[Graph, Output]]:
    """Ordinary graphs with the model's finite answers, the same ones every time."""
    (graphs, rng), missed = _probe_graphs(model), 0
    for place, size in zip(range(_MOST_PROBES), cycle(_PROBE_SIZES)):
        if place == len(graphs):
            graphs.append(_with_small_counts(model.spec, ordinary_graph(model.spec, size, rng)))
        if not model.spec.schema.admits(graphs[place]):
            continue
        [output] = attempt(partial(model, [graphs[place]]))
        missed = 0 if is_sound(output) else missed + 1
        if is_sound(output):
            yield graphs[place], output
        elif missed > len(_PROBE_SIZES):
            return


@once_for_each_model
def _may_share_calls(model: Model) -> bool:
    """Whether graphs get the same answers in one call as alone, beside copies of themselves too."""
    if cannot_batch(model) or any(f.rows == Level.BATCH for f in model.spec.outputs.values()):
        return False
    alone = list(islice(probes(model), 2)) * 2
    graphs = [graph for graph, _ in alone]
    if not graphs or not fits_one_call(model.spec, graphs):
        return False
    together = attempt(partial(model, graphs), len(graphs))
    tolerance = Tolerance(100 * model.epsilon)
    return all(
        is_sound(answer) and tolerance.agree(part.values, answer[path].values)
        for (_, output), answer in zip(alone, together, strict=True)
        for path, part in without(output, IMMOVABLE).items()
    )


def answers_to(model: Model, graphs: Sequence[Graph]) -> list[OutputOrError]:
    """What each graph gets alone, from as few calls as the model allows."""
    per_call = max(_NODES_OF_A_CALL // max((graph.num_nodes for graph in graphs), default=1), 1)
    answers: list[OutputOrError] = []
    for start in range(0, len(graphs), per_call):
        group = graphs[start : start + per_call]
        if len(group) > 1 and _may_share_calls(model) and fits_one_call(model.spec, group):
            together = attempt(partial(model, group), len(group))
            if not isinstance(together[0], Exception):
                answers += together
                continue
        answers += [attempt(partial(model, [graph]))[0] for graph in group]
    return answers


def outputs_for(model: Model, graphs: Sequence[Graph]) -> list[Output]:
    """As :func:`answers_to`, but the first error is raised."""
    outputs = []
    for answer in answers_to(model, graphs):
        if isinstance(answer, Exception):
            raise answer
        outputs.append(answer)
    return outputs


def responsive(model: AnyModel) -> AnyModel:
    """A copy with noise on its weights, since fresh ones may leave an output at zero."""
    return cast(AnyModel, model.copy(replace(model.setup, precise=True, perturbation_seed=1)))


#: For the laws, which ask several questions of one such copy.
responsive_copy = once_for_each_copy(responsive)


def scaled(values: Any, factor: float) -> Array:
    """Whole numbers stay whole."""
    return np.asarray(np.multiply(values, factor), dtype=np.asarray(values).dtype)


def shows_in_an_output(
    model: Model, change: Callable[[Graph], Graph], count: int, spec: Spec | None = None
) -> bool:
    """Whether a change, or another ``spec``, alters the answer on one of so many probes."""
    for graph, before in islice(probes(model), count):
        [after] = attempt(partial(model, [change(graph)], spec=spec))
        if not is_sound(after) or differ(comparable(model, graph, before), after):
            return True
    return False


def read_graph_values(model: Model, is_meant: _Shapes = lambda shape: True) -> list[str]:
    """The inputs for a whole graph that it reads, and that no motion changes.

    Data sets carry many, such as targets and their weights, that a model never looks at.
    """

    def are_read(names: Sequence[str]) -> bool:
        def rescaled(factor: float, graph: Graph) -> Graph:
            return graph.with_whole(**{name: scaled(graph.whole[name], factor) for name in names})

        return any(shows_in_an_output(model, partial(rescaled, f), 3) for f in _OTHER_SCALES)

    names = [
        field.name
        for field in model.spec.fields_of(Drawn, Level.GRAPH)
        if not isinstance(field.kind, Spatial | Periodic) and is_meant(field.row_shape)
    ]
    if not names or not are_read(names):
        return []
    return [name for name in names if are_read([name])]


def reads_constants(model: Model, is_meant: _Shapes = lambda shape: True) -> bool:
    """Whether it reads an array that is the same in every call, such as the sides of one box."""

    def rescaled(factor: float, path: str, part: Any) -> Any:
        if isinstance(part, Constant) and part.dtype and is_meant(np.shape(part.value)):
            return replace(part, value=scaled(part.value, factor).tolist())
        return part

    specs = (model.spec.with_inputs(partial(rescaled, factor)) for factor in _OTHER_SCALES)
    others = (spec for spec in specs if spec != model.spec)
    return any(shows_in_an_output(model, lambda graph: graph, 1, spec) for spec in others)


def comparable(model: Model, graph: Graph, output: Output) -> Output:
    """Without the outputs that are positions, or only hand back an input."""
    inputs = [each for rows in ("node", "edge", "graph") for each in graph.arrays(rows).values()]
    points = outputs_of(model.spec, Point)

    def is_input(values: Array) -> bool:
        alike = (each.reshape(values.shape) for each in inputs if each.size == values.size)
        return any((np.abs(each - values) <= 1e-6 * np.abs(values)).all() for each in alike)

    return {
        path: part
        for path, part in output.items()
        if path not in points and not is_input(part.values)
    }


def differ(first: Output, second: Output) -> bool:
    """Whether any part of the first is not exactly that of the second."""
    return any(not np.array_equal(part.values, second[path].values) for path, part in first.items())


def agree(model: Model, expected: Output, actual: OutputOrError) -> bool:
    """Whether two answers are plainly the same. For telling a convention, and not for judging."""
    tolerance = Tolerance(100 * Tolerance.of_floats(model.epsilon).rounding)
    if not expected or not is_sound(actual):
        return False
    return all(tolerance.agree(part.values, actual[path].values) for path, part in expected.items())


def space_of(model: Model) -> Space:
    """For a law that has ``needs_space``."""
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
    if has_space(model):
        return None
    return "no input is known to hold coordinates: name it with positions="
