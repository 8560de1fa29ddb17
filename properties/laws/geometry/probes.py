"""What the laws of geometry ask about a model before they start."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeVar, cast

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.families import random_graph
from gnncheck.generators.spec.atom_kinds import Forces, Periodic
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.nesting import Constant
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point, Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output
from gnncheck.reference.graphs.graph import Array, Graph

AnyModel = TypeVar("AnyModel", bound=Model)
_PROBE_SIZES = (6, 5, 8, 7, 9)
_MOST_PROBES = 300


def ordinary_graph(spec: Spec, size: int, rng: np.random.Generator) -> Graph:
    """A connected input of about this size, with nothing special about its positions."""
    domain = spec.domain
    size = max(size, domain.min_nodes, domain.min_degree + 1)
    size = min(size, domain.max_nodes or size)
    linked = (random_graph(size, rng).adjacency() > 0) | np.eye(size, k=1, dtype=bool)
    structure = domain.mend(Graph.from_adjacency(linked | linked.T), rng)
    return with_choices(spec.schema.furnish(domain.vary(structure, rng), rng), rng)


def probes(model: Model) -> Iterator[tuple[Graph, Output]]:
    """Ordinary graphs with the model's finite answers, the same ones every time."""
    rng, missed = np.random.default_rng(0), 0
    for _, size in zip(range(_MOST_PROBES), cycle(_PROBE_SIZES)):
        graph = ordinary_graph(model.spec, size, rng)
        if model.spec.schema.admits(graph):
            [output] = attempt(partial(model, [graph]))
            if is_sound(output):
                missed = 0
                yield graph, output
            elif (missed := missed + 1) > len(_PROBE_SIZES):
                return


def lively(model: AnyModel) -> AnyModel:
    """A copy with noise on its weights, since fresh ones may leave an output at zero."""
    return cast(AnyModel, model.copy(replace(model.setup, precise=True, perturbation_seed=1)))


def reads_graph_values(model: Model, is_meant: Callable[[tuple[int, ...]], bool]) -> bool:
    """Whether it reads values for a whole graph that no motion changes, of a shape that is meant.

    Data sets carry many, such as targets and their weights, that a model never looks at.
    """

    names = [
        field.name
        for field in model.spec.fields_of(Drawn, Level.GRAPH)
        if not isinstance(field.kind, Spatial | Periodic) and is_meant(field.row_shape)
    ]

    def scaled(values: Any, factor: float) -> Any:
        return np.multiply(values, factor).astype(np.asarray(values).dtype)

    def with_scaled_constant(factor: float, path: str, part: Any) -> Any:
        if isinstance(part, Constant) and part.dtype and is_meant(np.shape(part.value)):
            return replace(part, value=scaled(part.value, factor).tolist())
        return part

    for factor in (2, 0.3):  # The sides of a box matter only once they are short.
        spec = model.spec.with_inputs(partial(with_scaled_constant, factor))
        if spec == model.spec and not names:
            continue
        for graph, before in islice(probes(model), 1):
            other = graph.with_whole(**{name: scaled(graph.whole[name], factor) for name in names})
            [after] = attempt(partial(model, [other], spec=spec))
            if not is_sound(after) or differ(comparable(model, graph, before), after):
                return True
    return False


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
    return any(not np.array_equal(part.values, second[path].values) for path, part in first.items())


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
