"""The law that no output jumps as points move.

The outputs are sampled along a path. Over five equal steps, the fourth difference of a smooth
curve falls sixteenfold when the steps are halved, and that of a kink twofold. A jump's stays.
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
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.geometry.probes import (
    gives_forces,
    has_space,
    needs_space,
    ordinary_graph,
    outputs_for,
    space_of,
)
from gnncheck.reference.graphs.graph import Array, Graph

_SIZES = (2, 3, 4, 3, 5, 2, 4)
#: So many atoms in bulk pass the usual limits on neighbours. They move by this share of a spacing.
_CROWD, _SHAKE = 100, 0.03
#: A node is pulled this many spacings away, which passes any usual cutoff.
_FARTHEST = 12
#: A path starts as so many panels. In each round the roughest few are halved.
_PANELS, _ROUNDS, _HALVED, _CHASED = 8, 4, 3, 2
#: A jump below this share of an output's range along the path is not looked for.
_SMALLEST_JUMP = 1e-5
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1])
_FLAT = Observation(Verdict.VACUOUS, "no output changed as the points moved")


class Path(NamedTuple):
    """The graphs ``at`` each value of some ``quantity``, from ``start`` to ``stop``."""

    at: Callable[[float], Graph]
    start: float
    stop: float
    quantity: str
    nodes: Sequence[int] = ()
    panels: int = _PANELS
    smallest_jump: float = _SMALLEST_JUMP


def _path_for(model: Model, graph: Graph) -> Path | None:
    space, rng = space_of(model), rng_for(graph)
    cutoff = space.atoms.cutoff if space.atoms else None
    if space.atoms is not None and graph.num_nodes > MOST_LOOSE:
        return _shaking(space, graph, rng)
    if space.radius is not None and (cutoff is None or rng.random() < 0.6):
        path = _stretching(space, graph, cutoff or space.radius, past=cutoff is not None)
    elif space.lattice_of(graph).any():
        path = Path(partial(_scaled, space, graph), 1.0, 1.6, "the scale of all distances")
    else:
        path = _pulling(space, graph, rng)
    # The list may be rebuilt only at the model's own cutoff, or the rebuilding would be the jump.
    if path is None or cutoff is None:
        return path
    unlisted = path.at
    return path._replace(at=lambda value: model.spec.schema.repair(unlisted(value)))


def _scaled(space: Space, graph: Graph, factor: float) -> Graph:
    return space.strained(graph, factor * np.eye(space.points.row_shape[-1]))


def _stretching(space: Space, graph: Graph, radius: float, past: bool) -> Path | None:
    """Until the longest edge reaches the radius, or goes ``past`` it."""
    lengths = space.neighbours_of(graph).lengths(space.positions_of(graph), space.cell_of(graph))
    if not len(lengths):
        return None
    longest = float(lengths.max())
    start, stop = (0.99 * radius, 1.013 * radius) if past else (0.9 * longest, radius)
    quantity = "the length to which the longest edge is scaled"
    return Path(lambda length: _scaled(space, graph, length / longest), start, stop, quantity)


def _pulling(space: Space, graph: Graph, rng: np.random.Generator) -> Path | None:
    """The outermost node is pulled outwards, where it meets no other."""
    if graph.num_nodes < 2:
        return None
    positions = space.positions_of(graph)
    direction = rng.standard_normal(positions.shape[-1])
    direction /= np.linalg.norm(direction)
    centres = positions.reshape(len(positions), -1, len(direction)).mean(axis=1)
    node = int((centres @ direction).argmax())
    start, quantity = 0.0, f"the distance that node {node} has moved along {direction.round(2)}"
    if graph.num_nodes == 2 and (start := float(np.linalg.norm(centres[1] - centres[0]))):
        direction = (centres[node] - centres[1 - node]) / start
        quantity = "the distance between the two nodes"

    def pulled(distance: float) -> Graph:
        moved = positions.copy()
        moved[node] += (distance - start) * direction
        return space.placed(graph, moved)

    return Path(pulled, start, start + _FARTHEST * space.spacing, quantity, [node])


def _shaking(space: Space, graph: Graph, rng: np.random.Generator) -> Path:
    """Among so many atoms, a short move changes who is the k-th nearest. A given list stays."""
    positions = space.positions_of(graph)
    directions = rng.standard_normal(positions.shape)
    quantity = "the distance that each atom has moved, in a direction of its own"
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    def shaken(distance: float) -> Graph:
        return space.placed(graph, positions + distance * directions)

    # The outputs' range on so short a path is small, and a jump must still be one that matters.
    least = _SMALLEST_JUMP / _SHAKE
    return Path(shaken, 0.0, _SHAKE * space.spacing, quantity, panels=1, smallest_jump=least)


class Panel(NamedTuple):
    """Five equally spaced samples, as whole steps of the finest grid along a path."""

    start: int
    step: int

    @property
    def ticks(self) -> range:
        return range(self.start, self.start + 5 * self.step, self.step)

    def halves(self) -> list["Panel"]:
        half = self.step // 2
        return [Panel(self.start, half), Panel(self.start + 4 * half, half)]


class Jump(NamedTuple):
    """Entry ``place`` of the flattened output at ``path`` differs between two near values."""

    path: str
    place: int
    sides: tuple[float, float]
    values: tuple[float, float]
    curve: Sequence[tuple[float, float]]


class _Scan:
    """Samples a model along one path, each sample once."""

    def __init__(self, model: Model, path: Path) -> None:
        self._model, self._path = model, path
        # Float32 cannot tell positions apart on a grid as fine as float64 can.
        step = 2 ** (20 if model.epsilon < 1e-10 else 12)
        self._length = 4 * path.panels * step
        self._panels = [Panel(start, step) for start in range(0, self._length, 4 * step)]
        ticks = range(0, self._length + 1, step)
        outputs = outputs_for(model, list(map(self._graph, ticks)))
        first = outputs[0]
        levels = (Level.NODE, Level.GRAPH, Level.BATCH)
        self._paths = [path for path, part in first.items() if part.level in levels]
        self._entries = [(p, i) for p in self._paths for i in range(first[p].values.size)]
        self._samples = dict(zip(ticks, map(self._row, outputs), strict=True))
        self._least = self._least_jumps()

    def _value(self, tick: int) -> float:
        return self._path.start + (self._path.stop - self._path.start) * tick / self._length

    def _graph(self, tick: int) -> Graph:
        return self._path.at(self._value(tick))

    def _row(self, output: Output) -> Array:
        row = np.concatenate([np.empty(0), *(output[path].values.ravel() for path in self._paths)])
        if len(row) != len(self._entries) or not np.isfinite(row).all():
            raise OutsideDomain("an output was not finite, or changed its shape")
        return row

    def _sample(self, panels: Sequence[Panel]) -> None:
        ticks = sorted({tick for panel in panels for tick in panel.ticks} - self._samples.keys())
        outputs = outputs_for(self._model, list(map(self._graph, ticks)))
        self._samples.update(zip(ticks, map(self._row, outputs), strict=True))

    def _least_jumps(self) -> Array:
        """For each entry, the smallest jump that counts. Those of one output share it."""
        table, owners = np.array(list(self._samples.values())), [p for p, _ in self._entries]
        least, usual = np.empty(len(owners)), self._model.traits.scales
        self.is_flat = True
        for path in self._paths:
            own = np.equal(owners, path)
            # An output that is near zero here keeps the rounding of its usual size.
            size = np.abs(table[:, own]).max(initial=usual[path].size if path in usual else 0)
            noise = 300 * self._model.epsilon * max(size, 1e-30)
            span = np.ptp(table[:, own], axis=0).max(initial=0)
            least[own] = noise + self._path.smallest_jump * span
            self.is_flat &= bool(span <= noise)
        return least

    def _table(self, panel: Panel) -> Array:
        return np.array([self._samples[tick] for tick in panel.ticks])

    def _roughness(self, panel: Panel) -> float:
        """In units of the smallest jump that counts."""
        return float(np.abs(_FOURTH_DIFFERENCE @ self._table(panel) / self._least).max())

    def _roughest(self, panels: Sequence[Panel], count: int) -> list[Panel]:
        ordered = sorted(panels, key=self._roughness, reverse=True)
        return [panel for panel in ordered[:count] if self._roughness(panel) > 1]

    def jump(self) -> Jump | None:
        panels = self._panels
        for _ in range(_ROUNDS):
            if not (rough := self._roughest(panels, _HALVED)):
                return None
            halves = [half for panel in rough for half in panel.halves()]
            self._sample(halves)
            panels = [panel for panel in panels if panel not in rough] + halves
        return next(filter(None, map(self._chase, self._roughest(panels, _CHASED))), None)

    def _chase(self, panel: Panel) -> Jump | None:
        history = [self._roughness(panel)]
        while panel.step > 1:
            self._sample(panel.halves())
            panel = max(panel.halves(), key=self._roughness)
            history.append(self._roughness(panel))
            if history[-1] <= 1:
                return None
        # Where in its panel a jump lies changes the fourth difference up to threefold.
        return self._jump_in(panel) if 4 * history[-1] > history[-7] else None

    def _jump_in(self, panel: Panel) -> Jump | None:
        changes = np.diff(self._table(panel), axis=0)
        excess = np.abs(changes - np.median(changes, axis=0)) / self._least
        # Noise is spread over all four steps, and a jump is in one.
        is_lone = excess.max(axis=0) > 10 * np.sort(excess, axis=0)[-2]
        if not (is_jump := is_lone & (excess.max(axis=0) > 1)).any():
            return None
        column = int(is_jump.argmax())
        place = int(excess[:, column].argmax())
        ticks = panel.ticks[place : place + 2]
        alone = (self._model([self._graph(tick)])[0] for tick in ticks)
        before, after = (float(self._row(output)[column]) for output in alone)
        if abs(after - before) < abs(changes[place, column]) / 2:
            return None
        curve = [(self._value(t), float(row[column])) for t, row in sorted(self._samples.items())]
        sides = self._value(ticks[0]), self._value(ticks[1])
        return Jump(*self._entries[column], sides, (before, after), curve)


def _continuity(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    path = _path_for(model, graphs[0])
    if path is None or (scan := _Scan(model, path)).is_flat:
        return [_FLAT]
    if (jump := scan.jump()) is None:
        return [HOLDS]
    before, after = jump.values
    message = (
        f"{jump.path} jumps by {after - before:.3g}, from {before:.6g} to {after:.6g}, "
        f"where {path.quantity} is {jump.sides[0]:.6g}"
    )
    curve = Curve(path.quantity, jump.path, jump.curve, jump.sides[0])
    return [Observation(Verdict.BROKEN, message, path.nodes, curve=curve)]


def _cases(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> Iterator[list[Graph]]:
    if given:
        yield from ([graph] for graph in given)
        return
    graphs = (ordinary_graph(model.spec, size, rng) for size in _SIZES * 4)
    usable = (graph for graph in graphs if _path_for(model, graph) is not None)
    yield from ([graph] for graph in islice(usable, len(_SIZES)))
    atoms = space_of(model).atoms
    if atoms is not None and atoms.most > MOST_LOOSE:
        yield [ordinary_graph(model.spec, _CROWD, rng)]


def _assertion(failure: Failure) -> DoesNotJump | None:
    path = _path_for(failure.model, failure.graphs[0])
    if path is None or (jump := _Scan(failure.model, path).jump()) is None:
        return None
    before, after = map(path.at, jump.sides)
    height = abs(jump.values[1] - jump.values[0])
    return DoesNotJump(OutputEntry(jump.path, jump.place), before, after, allowed_gap=height / 4)


def _unknown_cutoff(model: Model) -> list[str]:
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
