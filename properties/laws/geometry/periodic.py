"""The law that a crystal gets the same answer however its cell is chosen."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.generators.choices import RANK, rng_for
from gnncheck.generators.neighbours import Neighbours
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.space import SHIFTS, Space, with_neighbours
from gnncheck.properties.engine.findings import VACUOUS, Comparison, Finding, attempt, is_sound
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.laws.geometry.probes import (
    comparable,
    differ,
    lively,
    probes,
    reads_graph_values,
    space_of,
)
from gnncheck.reference.graphs.graph import Array, Graph

#: A larger structure is not doubled, since it would cost more than it shows.
_MOST_DOUBLED = 12
#: For each copy of a model, which entries of each graph output scale with the cell.
_SCALES: WeakKeyDictionary[Model, dict[str, Array]] = WeakKeyDictionary()
_READS_TOTALS: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


class Change(NamedTuple):
    """The same crystal, written down as ``graph``, and what that should do to an output."""

    graph: Graph
    expect: Callable[[Output], Output]
    description: str


def with_atom_moved(space: Space, graph: Graph, node: int, cells: Array) -> Graph:
    """One atom is replaced by its image, so many cells away. Its edges keep their vectors."""
    steps = np.zeros((graph.num_nodes, 3), dtype=np.int64)
    steps[node] = cells
    (source, target), shifts = space.neighbours_of(graph)
    graph = graph.with_edge(**{SHIFTS: shifts + steps[source] - steps[target]})
    return space.placed(graph, space.positions_of(graph) + steps @ space.cell_of(graph))


def doubled(space: Space, graph: Graph, axis: int) -> Graph:
    """Two cells side by side. The nodes and edges of the second follow those of the first."""
    (source, target), shifts = space.neighbours_of(graph)
    n, cell, positions = graph.num_nodes, space.cell_of(graph), space.positions_of(graph)
    copy = np.repeat([0, 1], graph.num_edges)
    shifts = np.concatenate([shifts, shifts])
    shifts[:, axis], target_copy = np.divmod(shifts[:, axis] + copy, 2)
    edges = np.stack([np.tile(source, 2) + n * copy, np.tile(target, 2) + n * target_copy])
    union = Graph.join([graph, graph]).with_whole(**graph.whole)
    union = with_neighbours(union, Neighbours(edges, shifts), **union.edge)
    larger = cell * (1 + np.eye(3)[axis])[:, None]
    return space.placed(union, np.concatenate([positions, positions + cell[axis]]), larger)


def _scales(model: Model) -> dict[str, Array]:
    """True for what scales and false for what stays, by the vote of a few crystals."""
    if model in _SCALES:
        return _SCALES[model]
    votes: dict[str, Array] = {}
    for axis, (graph, before) in enumerate(islice(probes(model), 3)):
        [after] = attempt(partial(model, [doubled(space_of(model), graph, axis)]))
        for path, (level, old) in before.items():
            if level == Level.GRAPH and is_sound(after) and path in after:
                new = after[path].values
                votes[path] = votes.get(path, 0) + np.abs(new - old) - np.abs(new - 2 * old)
    # A tensor that is zero in places still scales or stays as a whole.
    _SCALES[model] = {
        path: np.where(np.abs(vote) > 1e-6 * np.abs(vote).max(initial=0), vote, vote.sum()) > 0
        for path, vote in votes.items()
    }
    return _SCALES[model]


def _twice(model: Model, output: Output) -> Output:
    expected, scales = {}, _scales(model)
    for path, (level, values) in output.items():
        if level in (Level.NODE, Level.EDGE):
            expected[path] = Part(level, np.concatenate([values, values]))
        elif path in scales:
            expected[path] = Part(level, np.where(scales[path], 2 * values, values))
    return expected


def _reads_totals(model: Model) -> bool:
    """A value of the whole structure, such as its charge, may or may not double with the cell."""
    if model not in _READS_TOTALS:
        _READS_TOTALS[model] = reads_graph_values(model, lambda shape: True)
    return _READS_TOTALS[model]


def _why_not_doubled(model: Model) -> list[str]:
    if not takes_cell(model):
        return []
    if _reads_totals(lively(model)):
        return ["supercells: it reads a value of the whole structure, which may double with them"]
    if not _can_double(model, model.traits.probe.subgraph([0])):
        return ["supercells: it takes pairs or references, which cannot be repeated"]
    return []


def _can_double(model: Model, graph: Graph) -> bool:
    if graph.pair or graph.sets or graph.refs or graph.queries is not None:
        return False
    return graph.num_nodes <= min(_MOST_DOUBLED, (model.spec.domain.max_nodes or np.inf) / 2)


def _change_for(model: Model, graph: Graph) -> Change | None:
    space, rng = space_of(model), rng_for(graph)
    repeats = space.lattice_of(graph).any(axis=1)
    if not repeats.any():
        return None
    axis = int(rng.choice(np.flatnonzero(repeats)))
    if rng.random() < 0.5 and _can_double(model, graph) and not _reads_totals(model):
        description = f"the cell is doubled along its vector {axis}"
        return Change(doubled(space, graph, axis), partial(_twice, model), description)
    node, cells = int(graph.node[RANK].argmin()), np.zeros(3, dtype=np.int64)
    cells[axis] = rng.choice([-3, -1, 1, 2])
    description = f"node {node} is moved by {cells.tolist()} cells"
    return Change(with_atom_moved(space, graph, node, cells), lambda same: same, description)


def _periodic(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    changes = [_change_for(model, graph) for graph in graphs]
    changed = [change.graph if change else g for change, g in zip(changes, graphs, strict=True)]
    before, after = model(graphs), attempt(lambda: model(changed), len(graphs))
    findings: list[Finding] = []
    for graph, change, old, new in zip(graphs, changes, before, after, strict=True):
        if change is None:
            findings.append(VACUOUS)
        else:
            expected = change.expect(comparable(model, graph, old))
            findings.append(Comparison(expected, new, partial(str, change.description)))
    return findings


def takes_cell(model: Model) -> bool:
    space = model.spec.schema.space
    return space is not None and space.cell is not None


def _reads_cell(model: Model) -> bool:
    """A model of molecules may be handed a cell that it never looks at."""
    copy, space = lively(model), space_of(model)
    for graph, before in islice(probes(copy), 4):
        other = space.placed(graph, space.positions_of(graph), 1.1 * space.cell_of(graph))
        [after] = attempt(partial(copy, [other]))
        if not is_sound(after) or differ(comparable(model, graph, before), after):
            return True
    return False


def needs_cell(model: Model) -> str | None:
    return None if takes_cell(model) else "no input is known to be a periodic cell"


PERIODIC = Law(
    name="periodic",
    statement="Moving an atom by a whole cell changes nothing, and a supercell repeats the answer.",
    check=_periodic,
    cause="too few periodic images, positions assumed to lie in the cell, or a transposed cell",
    labels=("expected", "afterwards"),
    draws=Draws.POOL,
    needs=(needs_cell,),
    default=takes_cell,
    required=lambda model: takes_cell(model) and _reads_cell(model),
    not_tried=_why_not_doubled,
    cases=50,
    attempts=200,
    culprit=None,
)
