"""The law that forces and stress are the slopes of the energy, as finite differences show."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import RANK, rng_for
from gnncheck.generators.spec.atom_kinds import Energy, Forces, Stress
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import HOLDS, Finding, Observation
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, is_finite
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.geometry.probes import gives_forces, needs_space, outputs_of, space_of
from gnncheck.reference.graphs.graph import Array, Graph

_AXES = "xyz"
_LONGEST_STEP = 0.02
_TOO_FLAT = Observation(Verdict.VACUOUS, "the slope was too small to measure")


class Move(NamedTuple):
    """One way to change a graph, with the entry of an output that should be the slope along it.

    Attributes:
        by: gives the graph after a step of some size.
        place: of the entry in the output at ``path``, for this graph alone.
        factor: what the slope is to be multiplied by, to give that entry.
        entry, slope: what to call the two.
    """

    by: Callable[[float], Graph]
    path: str
    place: tuple[int, ...]
    factor: float
    entry: str
    slope: str
    nodes: Sequence[int] = ()


def push(model: Model, graph: Graph, path: str, node: int, place: tuple[int, ...]) -> Move:
    """One coordinate of one node. Steps count in spacings."""
    space, kind = space_of(model), model.spec.outputs[path].kind
    positions = space.positions_of(graph)
    direction = np.zeros_like(positions, dtype=float)
    direction[(node, *place)] = space.spacing
    is_uphill = isinstance(kind, Forces) and kind.uphill
    return Move(
        lambda step: space.placed(graph, positions + step * direction),
        path,
        (node, *place),
        (1 if is_uphill else -1) / space.spacing,
        f"{path} at node {node} along {_AXES[place[-1]]}",
        "the slope of the energy" if is_uphill else "minus the slope of the energy",
        [node],
    )


def strain(model: Model, graph: Graph, path: str, kind: Stress, row: int, column: int) -> Move:
    """One component of a symmetric strain of the positions and the cell."""
    space, direction = space_of(model), np.zeros((3, 3))
    direction[row, column] += 0.5
    direction[column, row] += 0.5
    place: tuple[int, ...] = (0, row, column)
    if kind.voigt:
        place = (0, int(kind.in_full(np.arange(6.0))[row, column]))
    volume = abs(np.linalg.det(space.cell_of(graph))) if kind.per_volume else 1.0
    return Move(
        lambda step: space.strained(graph, np.eye(3) + step * direction),
        path,
        place,
        kind.factor / float(volume),
        f"{path} at {_AXES[row]}{_AXES[column]}",
        kind.behaviour.partition(", ")[2],
    )


def _move_for(model: Model, graph: Graph) -> Move:
    spec, rng = model.spec, rng_for(graph)
    is_crystal = space_of(model).lattice_of(graph).any(axis=1).all()
    stresses = [
        (path, field.kind)
        for path, field in spec.outputs.items()
        if isinstance(field.kind, Stress) and (is_crystal or not field.kind.per_volume)
    ]
    forces = outputs_of(spec, Forces)
    if rng.random() < 0.35 and stresses:
        path, kind = stresses[rng.integers(len(stresses))]
        return strain(model, graph, path, kind, *rng.integers(3, size=2).tolist())
    place = tuple(rng.integers(space_of(model).points.row_shape).tolist())
    path = forces[int(rng.integers(len(forces)))]
    return push(model, graph, path, int(graph.node[RANK].argmin()), place)


def energy(spec: Spec, graph: Graph, output: Output) -> float:
    path = outputs_of(spec, Energy)[0]
    total = float(output[path].values.sum())
    return total * graph.num_nodes if spec.outputs[path].kind == Energy(per_atom=True) else total


def first_step(model: Model) -> float:
    """The step at which rounding and curvature spoil a central difference equally."""
    return float(model.epsilon ** (1 / 3))


def energies(model: Model, moves: Sequence[Move], step: float) -> Array:
    """After one step of each move."""
    graphs = [move.by(step) for move in moves]
    return np.array(list(map(partial(energy, model.spec), graphs, model(graphs))))


def slopes(model: Model, moves: Sequence[Move], step: float) -> Array:
    """By central differences, each in the units of its move's entry."""
    rise = energies(model, moves, step) - energies(model, moves, -step)
    return np.asarray(rise / (2 * step) * [move.factor for move in moves])


def _forces(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    moves = [_move_for(model, graph) for graph in graphs]
    measured = slopes(model, moves, first_step(model))
    return list(map(partial(_judged, model), graphs, model(graphs), moves, measured))


def _judged(model: Model, graph: Graph, output: Output, move: Move, slope: float) -> Finding:
    if not is_finite(output) or not np.isfinite(slope):
        return Observation(Verdict.UNSURE, "an output was not finite")
    values, step = output[move.path].values, first_step(model)
    given, largest = float(values[move.place]), float(np.abs(values).max())
    here = energy(model.spec, graph, output)
    # An energy near zero may be a sum of larger terms.
    noise = 8 * model.epsilon * max(abs(here), model.traits.typical) / step * abs(move.factor)
    allowed = noise + step * largest
    if abs(given - slope) <= allowed:
        return HOLDS if abs(given) > 3 * allowed else _TOO_FLAT
    # Slopes that differ from step to step, or from side to side, mean a kink, a jump or noise.
    longer = np.geomspace(step, min(100 * step, _LONGEST_STEP), 3)[1:]
    estimates = [slope, *(slopes(model, [move], each)[0] for each in longer)]
    one_sided = (energies(model, [move], step)[0] - here) / step * move.factor
    doubt = float(np.ptp(estimates)) + abs(one_sided - slope)
    if abs(given - slope) > allowed + 3 * doubt:
        message = f"{move.entry} is {given:.6g}, but {move.slope} is {slope:.6g}"
        return Observation(Verdict.BROKEN, message, move.nodes)
    if doubt < 0.02 * largest:
        return HOLDS
    return Observation(Verdict.UNSURE, "the energy is too rough to measure its slope")


def _shows_slope(failure: Failure) -> list[str]:
    model = failure.model
    found = zip(failure.graphs, _forces(model, failure.graphs), strict=True)
    graph = next(g for g, finding in found if getattr(finding, "verdict", None) is Verdict.BROKEN)
    move, step, path = _move_for(model, graph), first_step(model), outputs_of(model.spec, Energy)[0]
    factor, lines = move.factor / (2 * step), []
    if model.spec.outputs[path].kind == Energy(per_atom=True):
        factor *= graph.num_nodes
    for name, size in (("ahead", step), ("behind", -step)):
        code = failure.call_code([move.by(size)])
        lines += [*code.assignments, code.call, f"{name} = {code.code[path]}.sum().item()"]
    code, values = failure.call_code([graph]), model([graph])[0][move.path].values
    place = np.ravel_multi_index(move.place, values.shape)
    gap = abs(values[move.place] - slopes(model, [move], step)[0])
    return [
        *lines,
        *code.assignments,
        code.call,
        f"expected = {factor:.8g} * (ahead - behind)  # {move.slope}",
        f"actual = {code.code[move.path]}.flatten()[{place}].item()",
        f"assert abs(actual - expected) <= {gap / 4:.1g}, (expected, actual)",
    ]


def _needs_energy_and_forces(model: Model) -> str | None:
    if not gives_forces(model):
        return "no output is known to be forces: declare it with outputs="
    if not outputs_of(model.spec, Energy):
        return "no output is known to be the energy: declare it with outputs="
    return None


def _are_derived(model: Model) -> bool:
    kinds = [field.kind for field in model.spec.outputs.values()]
    return any(isinstance(kind, Forces) and not kind.direct for kind in kinds)


FORCES = Law(
    name="forces",
    statement="Forces are minus the slope of the energy, and stress is its slope in a strain.",
    check=_forces,
    cause="a missing minus sign, or geometry computed under no_grad() or detach()",
    draws=Draws.POOL,
    needs=(needs_space, _needs_energy_and_forces),
    default=gives_forces,
    required=_are_derived,
    cases=30,
    attempts=200,
    culprit=None,
    reproduction=_shows_slope,
)
