"""The law that no output jumps as points move.

The points follow a *trajectory*, such as one atom pulled away, and the outputs are sampled along
it. A *panel* is five equally spaced samples, and its *roughness* is their fourth difference. When a
panel is halved, the roughness of a smooth curve falls sixteenfold, and that of a kink twofold. That
of a jump stays. So the roughest panels are halved until they are smooth, or show a jump.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import rng_for
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.space import MOST_LOOSE, Space
from gnncheck.properties.engine.assertions import DoesNotJump, OutputEntry
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import HOLDS, Curve, Finding, Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, OutsideDomain
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.tolerance import (
    SMALLEST_JUMP,
    Verdict,
    rounding_of_fourth_difference,
)
from gnncheck.properties.laws.geometry.probes import (
    connected_case,
    gives_forces,
    has_space,
    needs_space,
    outputs_for,
    space_of,
)
from gnncheck.reference.graphs.graph import Array, Graph

#: The numbers of nodes of the small cases.
_SIZES = (2, 3, 4, 3, 5, 2, 4)
#: One more case has this many atoms in bulk, which exceeds the usual limits on neighbours.
_CROWD = 100
#: Each atom of that crowd moves by this share of the usual spacing between points.
_SHAKE = 0.03
#: A node is pulled this many spacings away, which passes any usual cutoff.
_FARTHEST = 12
#: If the model's cutoff is known, this share of the cases stretches an edge across it.
_SHARE_STRETCHED = 0.6
#: A trajectory starts as this many panels.
_PANELS = 8
#: The scan has ``_ROUNDS`` rounds. In each, the ``_HALVED`` roughest panels are halved.
_ROUNDS = 4
_HALVED = 3
#: Then this many of the roughest are *chased*: halved again and again, down to the finest grid.
_CHASED = 2
#: A jump keeps its roughness over this many final halvings.
_LAST_HALVINGS = 6
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1])
_FLAT = Observation(Verdict.VACUOUS, "no output changed as the points moved")


class Trajectory(NamedTuple):
    """A way to move the points of a graph, as one quantity goes from ``start`` to ``stop``.

    Attributes:
        at: gives the graph at a value of the quantity.
        quantity: what the quantity is, in words for the report.
        nodes: the nodes to mark in the report.
        panels: how many panels the scan starts with.
        smallest_jump: a jump counts from this share of the output's range along the trajectory.
    """

    at: Callable[[float], Graph]
    start: float
    stop: float
    quantity: str
    nodes: Sequence[int] = ()
    panels: int = _PANELS
    smallest_jump: float = SMALLEST_JUMP


def _trajectory_for(model: Model, graph: Graph) -> Trajectory | None:
    """A way to move this graph's points that is likely to cross a cutoff."""
    space = space_of(model)
    rng = rng_for(graph)
    # The *radius* is the distance within which we join atoms by edges. The *cutoff* is the distance
    # at which the model should stop seeing a neighbour. If that is known, the two are equal.
    cutoff = space.atoms.cutoff if space.atoms else None
    is_packed_as_in_bulk = space.atoms is not None and graph.num_nodes > MOST_LOOSE
    if is_packed_as_in_bulk:
        return _shaking(space, graph, rng)

    # With a known cutoff, some cases take the other moves, to find jumps at other distances.
    if space.radius is not None and (cutoff is None or rng.random() < _SHARE_STRETCHED):
        trajectory = _stretching(space, graph, cutoff or space.radius, past=cutoff is not None)
    elif space.lattice_of(graph).any():  # In a crystal, an atom that is pulled away meets others.
        scaled = partial(_scaled, space, graph)
        trajectory = Trajectory(scaled, 1.0, 1.6, "the scale of all distances")
    else:
        trajectory = _pulling(space, graph, rng)

    # If the model's cutoff is known, the neighbour list is rebuilt at each sample. Otherwise the
    # list stays fixed, since rebuilding it at a wrong distance would itself cause a jump.
    if trajectory is None or cutoff is None:
        return trajectory
    with_old_list = trajectory.at
    return trajectory._replace(at=lambda value: model.spec.schema.repair(with_old_list(value)))


def _scaled(space: Space, graph: Graph, factor: float) -> Graph:
    return space.strained(graph, factor * np.eye(space.points.row_shape[-1]))


def _stretching(space: Space, graph: Graph, radius: float, past: bool) -> Trajectory | None:
    """Scale all distances until the longest edge reaches the radius, or goes ``past`` it."""
    lengths = space.neighbours_of(graph).lengths(space.positions_of(graph), space.cell_of(graph))
    if not len(lengths):
        return None
    longest = float(lengths.max())
    if past:  # The radius is off centre, so that no sample falls exactly on it.
        start, stop = 0.99 * radius, 1.013 * radius
    else:
        start, stop = 0.9 * longest, radius
    quantity = "the length to which the longest edge is scaled"
    return Trajectory(lambda length: _scaled(space, graph, length / longest), start, stop, quantity)


def _pulling(space: Space, graph: Graph, rng: np.random.Generator) -> Trajectory | None:
    """The outermost node is pulled outwards, where it meets no other."""
    if graph.num_nodes < 2:
        return None
    positions = space.positions_of(graph)
    direction = rng.standard_normal(positions.shape[-1])
    direction /= np.linalg.norm(direction)
    # A node may have several points, as a residue has.
    centres = positions.reshape(len(positions), -1, len(direction)).mean(axis=1)  # [N, dimensions]
    node = int((centres @ direction).argmax())
    quantity = f"the distance that node {node} has moved along {direction.round(2)}"

    # Two nodes are pulled straight apart, so that the report can give their distance.
    start = float(np.linalg.norm(centres[1] - centres[0])) if graph.num_nodes == 2 else 0.0
    if start > 0:
        direction = (centres[node] - centres[1 - node]) / start
        quantity = "the distance between the two nodes"

    def pulled(distance: float) -> Graph:
        moved = positions.copy()
        moved[node] += (distance - start) * direction
        return space.placed(graph, moved)

    return Trajectory(pulled, start, start + _FARTHEST * space.spacing, quantity, [node])


def _shaking(space: Space, graph: Graph, rng: np.random.Generator) -> Trajectory:
    """Move every atom a little, in a direction of its own. A given neighbour list is kept.

    In a crowd of atoms even a short move changes which is the k-th nearest. That shows a jump in a
    model that keeps only so many neighbours.
    """
    positions = space.positions_of(graph)
    directions = rng.standard_normal(positions.shape)
    quantity = "the distance that each atom has moved, in a direction of its own"
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    def shaken(distance: float) -> Graph:
        return space.placed(graph, positions + distance * directions)

    # Jumps are measured against the outputs' range, which is small over so short a move. The
    # share is raised to match, so that a negligible jump does not count.
    least = SMALLEST_JUMP / _SHAKE
    return Trajectory(shaken, 0.0, _SHAKE * space.spacing, quantity, panels=1, smallest_jump=least)


class Panel(NamedTuple):
    """Five equally spaced samples. ``start`` and ``step`` are in *ticks* of the finest grid."""

    start: int
    step: int

    @property
    def ticks(self) -> range:
        return range(self.start, self.start + 5 * self.step, self.step)

    def halves(self) -> list["Panel"]:
        half = self.step // 2
        return [Panel(self.start, half), Panel(self.start + 4 * half, half)]


class Jump(NamedTuple):
    """Where an output jumps.

    Attributes:
        path, place: the output, and the entry of it once it is flattened.
        sides: the trajectory's quantity just before the jump and just after it.
        values: the value of the entry on each of those two sides.
        curve: all the samples of that entry, for a plot.
    """

    path: str
    place: int
    sides: tuple[float, float]
    values: tuple[float, float]
    curve: Sequence[tuple[float, float]]


class _Scan:
    """Samples a model along one trajectory, each sample once.

    A sample is one row of *entries*: all the numbers of all the outputs, end to end.
    """

    def __init__(self, model: Model, trajectory: Trajectory) -> None:
        self._model = model
        self._trajectory = trajectory
        # The first samples are `step` ticks apart, so a panel can be halved 20 times. In float32 it
        # is only 12, since positions on a finer grid could not be told apart.
        is_float64 = model.epsilon < 1e-10
        step = 2 ** (20 if is_float64 else 12)
        self._length = 4 * trajectory.panels * step
        self._panels = [Panel(start, step) for start in range(0, self._length, 4 * step)]
        ticks = range(0, self._length + 1, step)
        outputs = outputs_for(model, list(map(self._graph, ticks)))
        first = outputs[0]
        levels = (Level.NODE, Level.GRAPH, Level.BATCH)
        self._paths = [path for path, part in first.items() if part.level in levels]
        self._entries = [
            (path, place) for path in self._paths for place in range(first[path].values.size)
        ]
        self._samples = dict(zip(ticks, map(self._row, outputs), strict=True))
        self._smallest_jumps, self.is_flat = self._find_smallest_jumps()

    def _value(self, tick: int) -> float:
        start, stop = self._trajectory.start, self._trajectory.stop
        return start + (stop - start) * tick / self._length

    def _graph(self, tick: int) -> Graph:
        return self._trajectory.at(self._value(tick))

    def _row(self, output: Output) -> Array:
        row = np.concatenate([np.empty(0), *(output[path].values.ravel() for path in self._paths)])
        if len(row) != len(self._entries) or not np.isfinite(row).all():
            raise OutsideDomain("an output was not finite, or changed its shape")
        return row

    def _sample(self, panels: Sequence[Panel]) -> None:
        ticks = sorted({tick for panel in panels for tick in panel.ticks} - self._samples.keys())
        outputs = outputs_for(self._model, list(map(self._graph, ticks)))
        self._samples.update(zip(ticks, map(self._row, outputs), strict=True))

    def _find_smallest_jumps(self) -> tuple[Array, bool]:
        """For each entry the smallest jump that counts, and whether all entries are flat."""
        table = np.array(list(self._samples.values()))  # [samples, entries]
        paths_of_entries = [path for path, _ in self._entries]
        scales = self._model.traits.scales
        smallest = np.empty(len(self._entries))
        is_flat = True
        for path in self._paths:
            in_path = np.equal(paths_of_entries, path)  # [entries]
            # An output that is near zero here keeps the rounding of its usual size.
            usual_size = scales[path].size if path in scales else 0
            size = np.abs(table[:, in_path]).max(initial=usual_size)
            noise = rounding_of_fourth_difference(self._model.epsilon) * max(size, 1e-30)
            span = np.ptp(table[:, in_path], axis=0).max(initial=0)
            smallest[in_path] = noise + self._trajectory.smallest_jump * span
            is_flat &= bool(span <= noise)
        return smallest, is_flat

    def _table(self, panel: Panel) -> Array:
        return np.array([self._samples[tick] for tick in panel.ticks])

    def _roughness(self, panel: Panel) -> float:
        """The largest fourth difference of any entry, in units of the smallest jump that counts."""
        differences = _FOURTH_DIFFERENCE @ self._table(panel)  # [entries]
        return float(np.abs(differences / self._smallest_jumps).max())

    def _roughest(self, panels: Sequence[Panel], count: int) -> list[Panel]:
        ordered = sorted(panels, key=self._roughness, reverse=True)
        return [panel for panel in ordered[:count] if self._roughness(panel) > 1]

    def jump(self) -> Jump | None:
        """Halve the roughest panels for a few rounds, and then chase those that stay rough."""
        panels = self._panels
        for _ in range(_ROUNDS):
            if not (rough := self._roughest(panels, _HALVED)):
                return None
            halves = [half for panel in rough for half in panel.halves()]
            self._sample(halves)
            panels = [panel for panel in panels if panel not in rough] + halves
        for panel in self._roughest(panels, _CHASED):
            if jump := self._chase(panel):
                return jump
        return None

    def _chase(self, panel: Panel) -> Jump | None:
        """Follow the rougher half down to the finest grid, and give the jump there, if any."""
        history = [self._roughness(panel)]
        while panel.step > 1:
            self._sample(panel.halves())
            panel = max(panel.halves(), key=self._roughness)
            history.append(self._roughness(panel))
            if history[-1] <= 1:
                return None
        # A jump's fourth difference varies threefold with its place in the panel, hence the 4.
        stayed_rough = 4 * history[-1] > history[-1 - _LAST_HALVINGS]
        return self._jump_in(panel) if stayed_rough else None

    def _jump_in(self, panel: Panel) -> Jump | None:
        """The jump in a panel of the finest grid, if one of its four intervals stands out."""
        changes = np.diff(self._table(panel), axis=0)  # [4 intervals, entries]
        excess = np.abs(changes - np.median(changes, axis=0)) / self._smallest_jumps
        # Noise is spread over all four intervals, and a jump is in one.
        largest = excess.max(axis=0)  # [entries]
        second_largest = np.sort(excess, axis=0)[-2]
        is_jump = (largest > 1) & (largest > 10 * second_largest)
        if not is_jump.any():
            return None
        entry = int(is_jump.argmax())
        interval = int(excess[:, entry].argmax())
        ticks = panel.ticks[interval : interval + 2]

        # The samples shared calls. The jump must also show when each side has a call of its own.
        alone = (self._model([self._graph(tick)])[0] for tick in ticks)
        before, after = (float(self._row(output)[entry]) for output in alone)
        if abs(after - before) < abs(changes[interval, entry]) / 2:
            return None

        path, place = self._entries[entry]
        sides = self._value(ticks[0]), self._value(ticks[1])
        samples = sorted(self._samples.items())
        curve = [(self._value(tick), float(row[entry])) for tick, row in samples]
        return Jump(path, place, sides, (before, after), curve)


def _continuity(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    trajectory = _trajectory_for(model, graphs[0])
    if trajectory is None:
        return [_FLAT]
    scan = _Scan(model, trajectory)
    if scan.is_flat:
        return [_FLAT]
    jump = scan.jump()
    if jump is None:
        return [HOLDS]
    before, after = jump.values
    message = (
        f"{jump.path} jumps by {after - before:.3g}, from {before:.6g} to {after:.6g}, "
        f"where {trajectory.quantity} is {jump.sides[0]:.6g}"
    )
    curve = Curve(trajectory.quantity, jump.path, jump.curve, jump.sides[0])
    return [Observation(Verdict.BROKEN, message, trajectory.nodes, curve=curve)]


def _cases(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> Iterator[list[Graph]]:
    """The given graphs, or else a few small connected ones, and a crowd if the atoms allow it."""
    if given:
        yield from ([graph] for graph in given)
        return
    graphs = (connected_case(model.spec, size, rng) for size in _SIZES * 4)
    usable = (graph for graph in graphs if _trajectory_for(model, graph) is not None)
    yield from ([graph] for graph in islice(usable, len(_SIZES)))
    atoms = space_of(model).atoms
    takes_atoms_in_bulk = atoms is not None and atoms.most > MOST_LOOSE
    if takes_atoms_in_bulk:
        yield [connected_case(model.spec, _CROWD, rng)]


def _assertion(failure: Failure) -> DoesNotJump | None:
    """What the reproduction asserts: that the outputs on both sides of the jump are close."""
    trajectory = _trajectory_for(failure.model, failure.graphs[0])
    if trajectory is None:
        return None
    jump = _Scan(failure.model, trajectory).jump()
    if jump is None:
        return None
    before, after = map(trajectory.at, jump.sides)
    height = abs(jump.values[1] - jump.values[0])
    # A quarter of the jump is well below it, and well above what a repaired model would leave.
    return DoesNotJump(OutputEntry(jump.path, jump.place), before, after, allowed_gap=height / 4)


def _unknown_cutoff(model: Model) -> list[str]:
    """A line for the report if no edge can be moved out of the neighbour list that is given."""
    space = model.spec.schema.space
    if space is None or space.atoms is None or not model.spec.has_edges:
        return []
    left_out = "continuity where an edge leaves the given list"
    if not Space.can_rebuild(model.spec.fields):
        return [f"{left_out}: its edges carry values that a new list would not have"]
    return [] if space.atoms.cutoff else [f"{left_out}: say at what distance with cutoff="]


CONTINUITY = Law(
    name="continuity",
    statement="No output jumps as the points move.",
    check=_continuity,
    cause="a cutoff with no envelope, a bias after the envelope, or a limit on neighbours",
    own_cases=_cases,
    needs=(needs_space,),
    default=has_space,
    required=gives_forces,
    not_tried=_unknown_cutoff,
    cases=4,
    attempts=12,
    culprit=None,
    reproduction=_assertion,
)
