"""What the laws of geometry ask about a model before they start."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import TypeVar, cast

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.families import random_graph
from gnncheck.generators.spec.atom_kinds import Forces
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output
from gnncheck.reference.graphs.graph import Graph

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
