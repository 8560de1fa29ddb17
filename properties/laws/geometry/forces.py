"""The law that forces and stress are the slopes of the energy, as finite differences show.

The check has two stages. A *sweep* takes one step along a random direction, which tests all entries
of the forces or the stress at once. If that shows a mismatch, the entry that is most to blame is
found. A *move* then changes only that entry's coordinate or strain, to measure its slope with care.

A ``Space`` reads and changes a graph's positions and cell. Its *spacing* is the usual distance
between neighbouring points, and is the unit of a step in position.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import rng_for
from gnncheck.generators.spec.atom_kinds import Energy, Forces, Stress
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.assertions import EntryIsSlope, OutputEntry
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import HOLDS, Finding, Observation
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.tolerance import Verdict, rounding_of_energy
from gnncheck.properties.laws.evidence import once_for_each_model
from gnncheck.properties.laws.geometry.probes import (
    gives_forces,
    needs_space,
    outputs_for,
    outputs_of,
    responsive_copy,
    shows_in_an_output,
    space_of,
)
from gnncheck.reference.graphs.graph import Array, Graph

#: No finite difference takes a longer step, in spacings between points or as a strain.
_LONGEST_STEP = 0.02
#: For a model that gives stress, this share of the cases tests the stress and not the forces.
_SHARE_OF_STRAINS = 0.35
#: A match counts only if the largest entry is this many times the difference that was allowed.
_LEAST_SIGNAL = 3
#: A mismatch is a fault only if it exceeds this many times the uncertainty of the measured slope.
_UNCERTAINTY_MARGIN = 3
#: An uncertainty below this share of the largest entry is small enough for a pass.
_SMALL_UNCERTAINTY = 0.02
_NOT_FINITE = Observation(Verdict.UNSURE, "an output was not finite")
_TOO_FLAT = Observation(Verdict.VACUOUS, "the slope was too small to measure")


class Move(NamedTuple):
    """One way to change a graph, with the entry of an output that should be the slope along it.

    Attributes:
        by: gives the graph after a step of some size.
        path, place: the output, and the index of the entry in that output for this graph alone.
        factor: the slope times this factor should equal the entry.
        entry, slope: words for the entry and for the slope, for the report.
        nodes: the nodes to mark in the report.
    """

    by: Callable[[float], Graph]
    path: str
    place: tuple[int, ...]
    factor: float
    entry: str
    slope: str
    nodes: Sequence[int] = ()


def _axis_name(axis: int) -> str:
    return "xyz"[axis] if axis < 3 else f"axis {axis}"


def push(model: Model, graph: Graph, path: str, node: int, place: tuple[int, ...]) -> Move:
    """The move of one coordinate of one node, at the index ``place`` in that node's position."""
    space = space_of(model)
    kind = model.spec.outputs[path].kind
    positions = space.positions_of(graph)
    direction = np.zeros_like(positions, dtype=float)
    direction[(node, *place)] = space.spacing
    is_uphill = isinstance(kind, Forces) and kind.uphill  # The output is +dE/dx, and not -dE/dx.
    return Move(
        by=lambda step: space.placed(graph, positions + step * direction),
        path=path,
        place=(node, *place),
        factor=(1 if is_uphill else -1) / space.spacing,
        entry=f"{path} at node {node} along {_axis_name(place[-1])}",
        slope="the slope of the energy" if is_uphill else "minus the slope of the energy",
        nodes=[node],
    )


def _volume(space: Space, graph: Graph, kind: Stress) -> float:
    """The volume of the cell if the stress is given per volume, and otherwise 1."""
    return float(abs(np.linalg.det(space.cell_of(graph)))) if kind.per_volume else 1.0


def strain(model: Model, graph: Graph, path: str, kind: Stress, row: int, column: int) -> Move:
    """The move of one component of a symmetric strain of the positions and the cell."""
    space = space_of(model)
    direction = np.zeros((3, 3))
    direction[row, column] += 0.5
    direction[column, row] += 0.5
    place: tuple[int, ...] = (0, row, column)  # The 0 is the only graph of the call.
    if kind.voigt:
        voigt_places = kind.in_full(np.arange(6.0))  # [3, 3]: where each is among the six values.
        place = (0, int(voigt_places[row, column]))
    return Move(
        by=lambda step: space.strained(graph, np.eye(3) + step * direction),
        path=path,
        place=place,
        factor=kind.factor / _volume(space, graph, kind),
        entry=f"{path} at {_axis_name(row)}{_axis_name(column)}",
        slope=kind.formula,
    )


class _Sweep(NamedTuple):
    """A direction in which to change all the coordinates, or all the components of a strain.

    Attributes:
        path, kind: the output that it tests.
        direction: a factor for each entry. It is shaped as the positions, or [3, 3] for a strain.
    """

    graph: Graph
    path: str
    kind: Forces | Stress
    direction: Array

    def by(self, space: Space, step: float) -> Graph:
        """The graph after a step of this size."""
        change = step * self.direction
        if isinstance(self.kind, Forces):
            return space.placed(self.graph, space.positions_of(self.graph) + space.spacing * change)
        change = (change + change.T) / 2
        # This is exp(change) to second order, so the rate of strain is the same at both ends.
        return space.strained(self.graph, np.eye(3) + change + change @ change / 2)

    def claimed(self, space: Space, graph: Graph, output: Output) -> Array:
        """The slope of the energy along each entry, if the output for this graph is right."""
        values, kind = output[self.path].values, self.kind
        if isinstance(kind, Forces):
            return values * (space.spacing if kind.uphill else -space.spacing)
        return np.asarray(kind.in_full(values)[0] * _volume(space, graph, kind) / kind.factor)


def _sweep_for(model: Model, graph: Graph) -> _Sweep:
    """Choose one output of forces or of stress, and a random direction to try it along."""
    space = space_of(model)
    rng = rng_for(graph)
    is_crystal = space.lattice_of(graph).any(axis=1).all()
    forces: list[tuple[str, Forces | Stress]] = []
    stresses: list[tuple[str, Forces | Stress]] = []
    for path, field in model.spec.outputs.items():
        if isinstance(field.kind, Forces):
            forces.append((path, field.kind))
        elif isinstance(field.kind, Stress) and (is_crystal or not field.kind.per_volume):
            stresses.append((path, field.kind))
    outputs, shape = forces, graph.node[space.points.name].shape
    if rng.random() < _SHARE_OF_STRAINS and stresses:
        outputs, shape = stresses, (3, 3)
    path, kind = outputs[rng.integers(len(outputs))]
    # No factor is near zero, where it would hide its entry.
    direction = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
    return _Sweep(graph, path, kind, direction)


def energy(spec: Spec, graph: Graph, output: Output) -> float:
    """The total energy of one graph, from the model's output for it."""
    path = outputs_of(spec, Energy)[0]
    total = float(output[path].values.sum())
    return total * graph.num_nodes if spec.outputs[path].kind == Energy(per_atom=True) else total


def first_step(model: Model) -> float:
    """The step at which rounding and curvature spoil a central difference equally."""
    return float(model.epsilon ** (1 / 3))


def _energies(model: Model, graphs: Sequence[Graph]) -> Array:
    pairs = zip(graphs, outputs_for(model, graphs), strict=True)
    return np.array([energy(model.spec, graph, output) for graph, output in pairs])


def slopes(model: Model, moves: Sequence[Move], step: float) -> Array:
    """The energy's slope along each move, by central differences, in the units of its entry."""
    graphs = [move.by(size) for size in (step, -step) for move in moves]
    ahead, behind = _energies(model, graphs).reshape(2, len(moves))
    return np.asarray((ahead - behind) / (2 * step) * [move.factor for move in moves])


def _noise(model: Model, total_energy: float) -> float:
    """The rounding in a slope at this energy. An energy near zero may be a sum of larger terms."""
    largest_on_the_probe = model.traits.typical
    size = max(abs(total_energy), largest_on_the_probe)
    return rounding_of_energy(model.epsilon) * size / first_step(model)


def _mismatch(model: Model, sweep: _Sweep, here: Output, far: Graph, there: Output) -> float:
    """The energy's slope over a sweep, less the mean of the slopes claimed at its two ends.

    ``here`` is the output at the start, and ``there`` the output on ``far``, the graph at the end.
    """
    space = space_of(model)
    rise = energy(model.spec, far, there) - energy(model.spec, sweep.graph, here)
    measured = rise / (2 * first_step(model))
    at_both_ends = sweep.claimed(space, sweep.graph, here) + sweep.claimed(space, far, there)
    claimed = (sweep.direction * at_both_ends).sum() / 2
    return float(measured - claimed)


def _worst_entry(model: Model, sweep: _Sweep, here: Output) -> Move:
    """The move for the entry that is most to blame for a sweep's mismatch.

    The mismatch is a sum over the entries, so the worse half of them is kept until one is left.
    """
    space = space_of(model)
    entries = np.arange(sweep.direction.size).reshape(sweep.direction.shape)
    suspects = entries.ravel()
    while len(suspects) > 1:
        halves = np.array_split(suspects, 2)
        parts = [
            sweep._replace(direction=sweep.direction * np.isin(entries, half)) for half in halves
        ]
        graphs = [part.by(space, 2 * first_step(model)) for part in parts]
        ends = zip(parts, graphs, outputs_for(model, graphs), strict=True)
        first, second = (abs(_mismatch(model, part, here, far, there)) for part, far, there in ends)
        suspects = halves[0] if first >= second else halves[1]

    place = [int(index) for index in np.unravel_index(suspects[0], entries.shape)]
    if isinstance(sweep.kind, Stress):
        row, column = place
        return strain(model, sweep.graph, sweep.path, sweep.kind, row, column)
    node, *coordinate = place
    return push(model, sweep.graph, sweep.path, node, tuple(coordinate))


def _forces(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Run one sweep on each graph, and judge it."""
    sweeps = [_sweep_for(model, graph) for graph in graphs]
    ends = [sweep.by(space_of(model), 2 * first_step(model)) for sweep in sweeps]
    return [
        _judge_sweep(model, sweep, here, far, there)
        for sweep, here, far, there in zip(sweeps, model(graphs), ends, model(ends), strict=True)
    ]


def _judge_sweep(model: Model, sweep: _Sweep, here: Output, far: Graph, there: Output) -> Finding:
    """The finding for one sweep. The arguments are those of ``_mismatch``."""
    mismatch = _mismatch(model, sweep, here, far, there)
    if not np.isfinite(mismatch):
        return _NOT_FINITE
    largest = float(np.abs(sweep.claimed(space_of(model), sweep.graph, here)).max())
    allowed = _noise(model, energy(model.spec, sweep.graph, here)) + first_step(model) * largest
    # Every factor of the sweep is at least 0.5 in size, so a wrong entry shows at least half.
    if abs(mismatch) <= allowed / 2:
        return HOLDS if largest > _LEAST_SIGNAL * allowed else _TOO_FLAT
    return _judge_entry(model, sweep.graph, here, _worst_entry(model, sweep, here))


def _judge_entry(model: Model, graph: Graph, output: Output, move: Move) -> Finding:
    """Compare one entry of the output with the energy's slope along its move."""
    values = output[move.path].values
    step = first_step(model)
    [slope] = slopes(model, [move], step)
    if not np.isfinite(slope):
        return _NOT_FINITE
    given = float(values[move.place])
    largest = float(np.abs(values).max())
    total_energy = energy(model.spec, graph, output)
    allowed = _noise(model, total_energy) * abs(move.factor) + step * largest
    if abs(given - slope) <= allowed:
        return HOLDS if largest > _LEAST_SIGNAL * allowed else _TOO_FLAT

    # The measured slope may itself be wrong, at a kink, at a jump or through noise. Then it
    # changes with the length of the step, or differs from a one-sided difference.
    longer_steps = np.geomspace(step, min(100 * step, _LONGEST_STEP), 3)[1:]
    estimates = [slope, *(slopes(model, [move], each)[0] for each in longer_steps)]
    one_sided = (_energies(model, [move.by(step)])[0] - total_energy) / step * move.factor
    uncertainty = float(np.ptp(estimates)) + abs(one_sided - slope)
    if abs(given - slope) > allowed + _UNCERTAINTY_MARGIN * uncertainty:
        message = f"{move.entry} is {given:.6g}, but {move.slope} is {slope:.6g}"
        return Observation(Verdict.BROKEN, message, move.nodes)
    if uncertainty < _SMALL_UNCERTAINTY * largest:
        return HOLDS
    return Observation(Verdict.UNSURE, "the energy is too rough to measure its slope")


def _assertion(failure: Failure) -> EntryIsSlope:
    """The assertion for a reproduction: the worst entry equals the energy's central difference."""
    model = failure.model
    found = zip(failure.graphs, _forces(model, failure.graphs), strict=True)
    graph = next(
        graph
        for graph, finding in found
        if isinstance(finding, Observation) and finding.verdict is Verdict.BROKEN
    )
    [output] = model([graph])
    move = _worst_entry(model, _sweep_for(model, graph), output)
    step = first_step(model)

    energy_path = outputs_of(model.spec, Energy)[0]
    factor = move.factor / (2 * step)
    if model.spec.outputs[energy_path].kind == Energy(per_atom=True):
        factor *= graph.num_nodes

    values = output[move.path].values
    gap = abs(values[move.place] - slopes(model, [move], step)[0])
    return EntryIsSlope(
        entry=OutputEntry(move.path, int(np.ravel_multi_index(move.place, values.shape))),
        graph=graph,
        energy=energy_path,
        behind=move.by(-step),
        ahead=move.by(step),
        factor=factor,
        meaning=move.slope,
        allowed_gap=gap / 4,  # Well below the fault, and above the error of the difference.
    )


def _needs_energy_and_forces(model: Model) -> str | None:
    if not gives_forces(model):
        return "no output is known to be forces: declare it with outputs="
    if not outputs_of(model.spec, Energy):
        return "no output is known to be the energy: declare it with outputs="
    return None


@once_for_each_model
def _needs_the_positions(model: Model) -> str | None:
    """Skips a model that reads only edge vectors which do not change when we move the positions."""
    if not model.spec.fields_of(Vector, Level.EDGE):
        return None
    space = space_of(model)
    copy = responsive_copy(model)  # With noise on its weights, so that no output is stuck at zero.

    def expanded(graph: Graph) -> Graph:
        return space.placed(graph, 1.1 * space.positions_of(graph))

    if shows_in_an_output(copy, expanded, count=3):
        return None
    return "it ignores the positions, and reads edge vectors that do not follow from them"


def _are_derived(model: Model) -> bool:
    """Whether the forces are meant as the energy's slope, and are not predicted directly."""
    kinds = [field.kind for field in model.spec.outputs.values()]
    return any(isinstance(kind, Forces) and not kind.direct for kind in kinds)


FORCES = Law(
    name="forces",
    statement="Forces are minus the slope of the energy, and stress is its slope in a strain.",
    check=_forces,
    cause="a missing minus sign, or geometry computed under no_grad() or detach()",
    draws=Draws.POOL,
    needs=(needs_space, _needs_energy_and_forces, _needs_the_positions),
    default=gives_forces,
    required=_are_derived,
    attempts=200,
    culprit=None,
    reproduction=_assertion,
)
