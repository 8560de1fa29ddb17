"""Advice about two corner cases of geometry that often give NaN.

One is a molecule whose periodic cell is all zeros. The other is the gradient in the positions when
the points lie along an axis, where angles have no derivative. Here are the cases and the checks,
which the laws ``finite`` and ``gradients`` try once they have passed.

A model's *space* knows which inputs are positions, cell and periodic flags, and keeps them
consistent. A function that makes cases builds them from the ``given`` graphs, if there are any.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnncheck.generators.spec.space import SHIFTS
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.assertions import GradientsAreFinite
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import HOLDS, VACUOUS, Finding, Observation
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import is_finite
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.geometry.probes import connected_case, needs_space, space_of
from gnncheck.reference.graphs.graph import Graph


def molecules_without_cell(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Molecules with a cell of zeros, as in data sets that mix molecules with crystals."""
    space = space_of(model)
    if space.atoms is not None and space.atoms.fractional:
        return  # Positions that are fractions of a cell need a real one.
    for graph in given or [connected_case(model.spec, size, rng) for size in (2, 4)]:
        graph = graph.with_edge(**{SHIFTS: np.zeros((graph.num_edges, 3), dtype=np.int64)})
        # With no shift, an edge from an atom to its own image would have no length.
        source, target = graph.edge_index
        graph = graph.without_edges(np.flatnonzero(source == target))
        if space.flags is not None:
            graph = graph.with_whole(**{space.flags.name: np.zeros(space.flags.row_shape, bool)})
        molecule = space.placed(graph, space.positions_of(graph), np.zeros((3, 3)))
        yield [model.spec.schema.repair(molecule)]


def along_axes(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Points in general position, and then in a row along each axis."""
    space = space_of(model)
    for graph in given or [connected_case(model.spec, size, rng) for size in (2, 3)]:
        yield [graph]
        positions = space.positions_of(graph)
        if positions.ndim == 2:  # Each node has one point, and not several as a residue has.
            steps = rng.uniform(0.9, 1.2, len(positions))  # In usual distances between neighbours.
            distances = space.spacing * np.cumsum(steps).round(2)  # [N]
            for axis in np.eye(positions.shape[1]):
                in_a_row = space.placed(graph, distances[:, None] * axis)
                yield [model.spec.schema.repair(in_a_row)]


def _with_differentiable_points(model: Model) -> Spec:
    name = space_of(model).points.name

    def change(path: str, part: Any) -> Any:
        return replace(part, differentiable=True) if getattr(part, "name", "") == name else part

    return model.spec.with_inputs(change)


def position_gradients(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Check that a finite output has a finite gradient in the positions."""
    name = space_of(model).points.name
    found = model.with_spec(_with_differentiable_points(model)).gradients(graphs)
    if name not in found:
        return [VACUOUS]
    if np.isfinite(found[name]).all():
        return [HOLDS]
    if not is_finite(model(graphs)[0]):  # That is for the law `finite` to report.
        return [VACUOUS]
    return [Observation(Verdict.BROKEN, f"NaN or infinity in the gradient of {name}")]


def position_gradient_is_finite(failure: Failure) -> GradientsAreFinite:
    """What the reproduction of a failure of ``position_gradients`` asserts."""
    points = space_of(failure.model).points
    paths = [path for path, part in failure.model.spec.walk() if part is points]
    return GradientsAreFinite(inputs=paths[:1])


def needs_untried_points(model: Model) -> str | None:
    """The reason to skip ``position_gradients``, or None to run it."""
    if reason := needs_space(model):
        return reason
    if space_of(model).points.is_differentiable:
        return "the gradient in the positions is checked already"
    return None
