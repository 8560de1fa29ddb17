"""The law that a crystal gets the same answer however its cell is chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import RANK, rng_for
from gnncheck.generators.spec import supercells
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.space import SHIFTS, Space
from gnncheck.properties.engine.findings import (
    VACUOUS,
    Comparison,
    Finding,
    OutputOrError,
    attempt,
    is_sound,
    then,
)
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, in_order_of
from gnncheck.properties.laws.evidence import once_for_each_model
from gnncheck.properties.laws.geometry.probes import (
    agree,
    answers_to,
    comparable,
    once_for_each_copy,
    probes,
    read_graph_values,
    reads_constants,
    responsive_copy,
    scaled,
    shows_in_an_output,
    space_of,
)
from gnncheck.reference.errors import listing
from gnncheck.reference.graphs.graph import Array, Graph

#: A larger structure is not doubled, since it would cost more than it shows.
_MOST_DOUBLED = 12
#: Of the values for a whole structure, so many may be totals.
_MOST_TOTALS = 4


class CellChange(NamedTuple):
    """A crystal, the same one written down in another way, and how their outputs correspond.

    Attributes:
        rows: the second with its rows in the order that the expected output has, if it differs.
    """

    before: Graph
    after: Graph
    description: str
    is_doubled: bool = False
    rows: Graph | None = None


class _Totals(NamedTuple):
    """What becomes of the values for a whole structure when its cell is doubled.

    Attributes:
        doubling: those that double, as a charge may. The others stay, as a temperature does.
        zeroed: those that are set to zero on both sides, where doubling and staying are the same.
    """

    doubling: Sequence[str] = ()
    zeroed: Sequence[str] = ()


def with_atom_moved(space: Space, graph: Graph, node: int, cells: Array) -> Graph:
    """One atom is replaced by its image, so many cells away. Its edges keep their vectors."""
    steps = np.zeros((graph.num_nodes, 3), dtype=np.int64)
    steps[node] = cells
    (source, target), shifts = space.neighbours_of(graph)
    graph = graph.with_edge(**{SHIFTS: shifts + steps[source] - steps[target]})
    return space.placed(graph, space.positions_of(graph) + steps @ space.cell_of(graph))


def _doubling(model: Model, graph: Graph, axis: int, totals: _Totals) -> CellChange | None:
    schema = model.spec.schema
    if graph.num_nodes > min(_MOST_DOUBLED, (schema.domain.max_nodes or np.inf) / 2):
        return None
    if totals.zeroed:
        graph = graph.with_whole(**{name: scaled(graph.whole[name], 0) for name in totals.zeroed})
    if (larger := supercells.doubled(space_of(model), graph, axis)) is None:
        return None
    larger = larger.with_whole(**{name: scaled(graph.whole[name], 2) for name in totals.doubling})
    changed = [each for each in schema.features if each.name in (*totals.doubling, *totals.zeroed)]
    if not all(each.source.admits(each.of(larger)) for each in changed):
        return None
    description = f"the cell is doubled along its vector {axis}"
    description += "".join(f", and so is {name}" for name in totals.doubling)
    if not schema.order:
        return CellChange(graph, larger, description, is_doubled=True)
    in_order = replace(schema, space=None).repair(larger)
    return CellChange(graph, in_order, description, is_doubled=True, rows=larger)


def _doubled_probes(
    model: Model, totals: _Totals
) -> list[tuple[CellChange, Output, OutputOrError]]:
    """A few crystals, each doubled along another vector, with the answers before and after."""
    found = enumerate(islice(probes(model), 3))
    changes = [c for axis, (graph, _) in found if (c := _doubling(model, graph, axis, totals))]
    befores = [attempt(partial(model, [change.before]))[0] for change in changes]
    afters = answers_to(model, [change.after for change in changes])
    return [
        (change, comparable(model, change.before, before), _in_order(change, after))
        for change, before, after in zip(changes, befores, afters, strict=True)
        if is_sound(before)
    ]


def _in_order(change: CellChange, answer: OutputOrError) -> OutputOrError:
    if change.rows is None:
        return answer
    return then(answer, partial(in_order_of, change.rows, change.after))


def _scaling(doubled: Sequence[tuple[CellChange, Output, OutputOrError]]) -> dict[str, Array]:
    """For each graph output, true for what scales and false for what stays, by their vote."""
    votes: dict[str, Array] = {}
    for _, before, after in doubled:
        for path, (level, old) in before.items():
            if level == Level.GRAPH and is_sound(after) and path in after:
                new = after[path].values
                votes[path] = votes.get(path, 0) + np.abs(new - old) - np.abs(new - 2 * old)
    # A tensor that is zero in places still scales or stays as a whole.
    return {
        path: np.where(np.abs(vote) > 1e-6 * np.abs(vote).max(initial=0), vote, vote.sum()) > 0
        for path, vote in votes.items()
    }


@once_for_each_copy
def _scales(model: Model) -> dict[str, Array]:
    return _scaling(_doubled_probes(model, _totals(model) or _Totals()))


def _twice(output: Output, scales: Mapping[str, Array]) -> Output:
    expected = {}
    for path, (level, values) in output.items():
        if level in (Level.NODE, Level.EDGE):
            expected[path] = Part(level, np.concatenate([values, values]))
        elif path in scales:
            expected[path] = Part(level, np.where(scales[path], 2 * values, values))
    return expected


def _repeats_its_answer(model: Model, totals: _Totals) -> bool:
    doubled = _doubled_probes(model, totals)
    scales = _scaling(doubled)
    agreed = [agree(model, _twice(before, scales), after) for _, before, after in doubled]
    return len(agreed) > 1 and all(agreed)


@once_for_each_model
def _totals(model: Model) -> _Totals | None:
    """The first reading under which ordinary crystals repeat, or else one that needs none."""
    copy = responsive_copy(model)
    read, has_constants = read_graph_values(copy), reads_constants(copy)
    if not read and not has_constants:
        return _Totals()
    for count in range(min(len(read), _MOST_TOTALS) + 1):
        for doubling in combinations(read[:_MOST_TOTALS], count):
            if _repeats_its_answer(copy, _Totals(doubling)):
                return _Totals(doubling)
    zeros = _Totals(zeroed=read)
    return None if has_constants or not _doubled_probes(copy, zeros) else zeros


def _why_not_doubled(model: Model) -> list[str]:
    if not takes_cell(model):
        return []
    if (totals := _totals(model)) is None:
        return ["supercells: it reads a value of the whole structure, which may double with them"]
    graphs = (graph for graph, _ in islice(probes(responsive_copy(model)), 3))
    if not any(supercells.doubled(space_of(model), graph, 0) for graph in graphs):
        return ["supercells: it takes pairs or references, which cannot be repeated"]
    if totals.zeroed:
        return [f"supercells, unless {listing(totals.zeroed)} is zero"]
    return []


def _change_for(model: Model, graph: Graph) -> CellChange | None:
    space, rng = space_of(model), rng_for(graph)
    repeats = space.lattice_of(graph).any(axis=1)
    if not repeats.any():
        return None
    axis = int(rng.choice(np.flatnonzero(repeats)))
    totals = _totals(model) if rng.random() < 0.5 else None
    if totals is not None and (change := _doubling(model, graph, axis, totals)):
        return change
    node, cells = int(graph.node[RANK].argmin()), np.zeros(3, dtype=np.int64)
    cells[axis] = rng.choice([-3, -1, 1, 2])
    description = f"node {node} is moved by {cells.tolist()} cells"
    return CellChange(graph, with_atom_moved(space, graph, node, cells), description)


def _periodic(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    found = [_change_for(model, graph) for graph in graphs]
    changes = [change or CellChange(g, g, "") for change, g in zip(found, graphs, strict=True)]
    before = model([change.before for change in changes])
    after = attempt(lambda: model([change.after for change in changes]), len(graphs))
    findings: list[Finding] = []
    for change, old, new in zip(found, before, after, strict=True):
        if change is None:
            findings.append(VACUOUS)
            continue
        expected = comparable(model, change.before, old)
        if change.is_doubled:
            expected = _twice(expected, _scales(model))
        findings.append(
            Comparison(expected, _in_order(change, new), partial(str, change.description))
        )
    return findings


def takes_cell(model: Model) -> bool:
    space = model.spec.schema.space
    return space is not None and space.cell is not None


def _reads_cell(model: Model) -> bool:
    """A model of molecules may be handed a cell that it never looks at."""
    copy, space = responsive_copy(model), space_of(model)

    def in_larger_cell(graph: Graph) -> Graph:
        return space.placed(graph, space.positions_of(graph), 1.1 * space.cell_of(graph))

    return shows_in_an_output(copy, in_larger_cell, count=4)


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
