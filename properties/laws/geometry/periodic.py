"""The law that a crystal gets the same output however its cell is chosen.

Each case makes one of two changes. Moving an atom by whole cells should change nothing. Doubling
the cell into a *supercell* should repeat the outputs of atoms and edges. A value for the whole
structure may then double, as an energy does, or stay, as a band gap does. Which of the two it does
is learnt first from a few ordinary crystals, the *probes*.

Inputs for the whole structure raise the same question: a charge doubles with the cell, and a
temperature does not. Those that double are called *totals*, and are also found on the probes.
"""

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
from gnncheck.properties.engine.tolerance import NEGLIGIBLE_SHARE
from gnncheck.properties.laws.evidence import once_for_each_model
from gnncheck.properties.laws.geometry.probes import (
    agree,
    comparable,
    once_for_each_copy,
    outputs_or_errors,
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
_MOST_ATOMS_TO_DOUBLE = 12
#: One probe is doubled along each vector of the cell.
_CELL_VECTORS = 3
#: At most this many of the inputs for a whole structure are tried as totals, which double.
_MOST_TOTALS = 4


class CellChange(NamedTuple):
    """A crystal, the same one written down in another way, and how their outputs correspond.

    Attributes:
        before, after: the two inputs.
        is_doubled: ``after`` is a supercell of ``before``.
        unsorted: if the rows of ``after`` were sorted for the model, the supercell before that
            sorting. The expected output has its rows in this order.
    """

    before: Graph
    after: Graph
    description: str
    is_doubled: bool = False
    unsorted: Graph | None = None


class _Totals(NamedTuple):
    """What to do with the inputs for a whole structure when its cell is doubled.

    Attributes:
        doubling: the inputs to double, such as a charge. The others stay, as a temperature does.
        zeroed: the inputs to set to zero in both crystals, since it is not known if they double.
    """

    doubling: Sequence[str] = ()
    zeroed: Sequence[str] = ()


def with_atom_moved(space: Space, graph: Graph, node: int, cells: Array) -> Graph:
    """One atom is replaced by its image, so many cells away. Its edges keep their vectors."""
    steps = np.zeros((graph.num_nodes, 3), dtype=np.int64)
    steps[node] = cells
    edge_index, shifts = space.neighbours_of(graph)
    source, target = edge_index
    graph = graph.with_edge(**{SHIFTS: shifts + steps[source] - steps[target]})
    return space.placed(graph, space.positions_of(graph) + steps @ space.cell_of(graph))


def _doubling(model: Model, graph: Graph, axis: int, totals: _Totals) -> CellChange | None:
    """The change that doubles the cell along one vector.

    Returns None if the crystal is too large or cannot be repeated, or if the supercell would lie
    outside the model's domain.
    """
    schema = model.spec.schema
    fits_domain = 2 * graph.num_nodes <= (schema.domain.max_nodes or np.inf)
    if graph.num_nodes > _MOST_ATOMS_TO_DOUBLE or not fits_domain:
        return None
    if totals.zeroed:
        graph = graph.with_whole(**{name: scaled(graph.whole[name], 0) for name in totals.zeroed})
    if (larger := supercells.doubled(space_of(model), graph, axis)) is None:
        return None
    larger = larger.with_whole(**{name: scaled(graph.whole[name], 2) for name in totals.doubling})
    changed = [each for each in schema.features if each.name in (*totals.doubling, *totals.zeroed)]
    if not all(each.source.admits(each.of(larger)) for each in changed):
        return None  # A doubled charge, say, is outside the range of that input.
    description = f"the cell is doubled along its vector {axis}"
    description += "".join(f", and so is {name}" for name in totals.doubling)
    if not schema.order:
        return CellChange(graph, larger, description, is_doubled=True)
    # The model wants its rows sorted. A schema with no space sorts them, but does not rebuild the
    # neighbour list.
    in_order = replace(schema, space=None).repair(larger)
    return CellChange(graph, in_order, description, is_doubled=True, unsorted=larger)


def _doubled_probes(
    model: Model, totals: _Totals
) -> list[tuple[CellChange, Output, OutputOrError]]:
    """A few crystals, each doubled along another vector, with the outputs before and after."""
    changes = []
    for axis, (graph, _) in enumerate(islice(probes(model), _CELL_VECTORS)):
        if change := _doubling(model, graph, axis, totals):
            changes.append(change)
    # The model usually remembers each probe's own call. The supercells are new, and share one.
    befores = [attempt(partial(model, [change.before]))[0] for change in changes]
    afters = outputs_or_errors(model, [change.after for change in changes])
    # `comparable` drops the outputs that are positions or copies of an input. `is_sound` says that
    # the call ran and gave finite numbers.
    return [
        (change, comparable(model, change.before, before), _in_order(change, after))
        for change, before, after in zip(changes, befores, afters, strict=True)
        if is_sound(before)
    ]


def _in_order(change: CellChange, output: OutputOrError) -> OutputOrError:
    """The output on ``change.after``, with its rows in the order of the expected output."""
    if change.unsorted is None:
        return output
    return then(output, partial(in_order_of, change.unsorted, change.after))


def _vote_on_doubling(
    doubled: Sequence[tuple[CellChange, Output, OutputOrError]],
) -> dict[str, Array]:
    """For each output of the whole structure, a mask of the entries that double with the cell."""
    # Each probe adds a vote for each entry. It is positive if the new value is nearer to twice the
    # old value than to the old value itself.
    votes: dict[str, Array] = {}
    for _, before, after in doubled:
        for path, (level, old) in before.items():
            if level == Level.GRAPH and is_sound(after) and path in after:
                new = after[path].values
                votes[path] = votes.get(path, 0) + np.abs(new - old) - np.abs(new - 2 * old)

    doubles = {}
    for path, vote in votes.items():
        # An entry that is zero has no vote of its own, and goes with the rest of its tensor.
        is_clear = np.abs(vote) > NEGLIGIBLE_SHARE * np.abs(vote).max(initial=0)
        doubles[path] = np.where(is_clear, vote, vote.sum()) > 0
    return doubles


@once_for_each_copy
def _entries_that_double(model: Model) -> dict[str, Array]:
    """It is found for each copy, since other weights can make other entries zero."""
    return _vote_on_doubling(_doubled_probes(model, _totals(model) or _Totals()))


def _expected_of_supercell(output: Output, doubles: Mapping[str, Array]) -> Output:
    """The output with its node and edge rows repeated, and the masked entries doubled."""
    expected = {}
    for path, (level, values) in output.items():
        if level in (Level.NODE, Level.EDGE):
            expected[path] = Part(level, np.concatenate([values, values]))
        elif path in doubles:
            expected[path] = Part(level, np.where(doubles[path], 2 * values, values))
    return expected


def _repeats_its_output(model: Model, totals: _Totals) -> bool:
    """Whether, with these totals, the law holds on the supercells of at least two probes."""
    doubled = _doubled_probes(model, totals)
    doubles = _vote_on_doubling(doubled)
    agreed = [
        agree(model, _expected_of_supercell(before, doubles), after) for _, before, after in doubled
    ]
    return len(agreed) > 1 and all(agreed)


@once_for_each_model
def _totals(model: Model) -> _Totals | None:
    """Which inputs for the whole structure double with the cell, or None if that cannot be told.

    Each subset of the inputs is tried, and the first under which the probes keep the law is taken.
    If there is none, the inputs are set to zero, which is the same doubled or not.
    """
    copy = responsive_copy(model)  # With noise on its weights, so that no output is stuck at zero.
    read = read_graph_values(copy)  # The names of the whole-structure inputs that it uses.
    has_constants = reads_constants(copy)  # Fixed arrays, such as the sides of a box.
    if not read and not has_constants:
        return _Totals()
    for count in range(min(len(read), _MOST_TOTALS) + 1):
        for doubling in combinations(read[:_MOST_TOTALS], count):
            if _repeats_its_output(copy, _Totals(doubling)):
                return _Totals(doubling)
    zeros = _Totals(zeroed=read)
    # A constant argument might have to double too, and we can neither double it nor set it to zero.
    if has_constants or not _doubled_probes(copy, zeros):
        return None
    return zeros


def _why_not_doubled(model: Model) -> list[str]:
    """A line for the report if supercells are not tried, or are tried only with inputs at zero."""
    if not takes_cell(model):
        return []
    if (totals := _totals(model)) is None:
        return ["supercells: it reads a value of the whole structure, which may double with them"]
    graphs = (graph for graph, _ in islice(probes(responsive_copy(model)), _CELL_VECTORS))
    if not any(supercells.doubled(space_of(model), graph, axis=0) for graph in graphs):
        return ["supercells: it takes pairs or references, which cannot be repeated"]
    if totals.zeroed:
        return [f"supercells, unless {listing(totals.zeroed)} is zero"]
    return []


def _change_for(model: Model, graph: Graph) -> CellChange | None:
    """A supercell for about half of the crystals, and a moved atom for the rest."""
    space = space_of(model)
    rng = rng_for(graph)
    repeats = space.lattice_of(graph).any(axis=1)  # [3]: whether it repeats along each vector.
    if not repeats.any():
        return None
    axis = int(rng.choice(np.flatnonzero(repeats)))
    totals = _totals(model) if rng.random() < 0.5 else None
    if totals is not None and (change := _doubling(model, graph, axis, totals)):
        return change
    # Each node carries a random rank. So this node is random, yet survives shrinking unchanged.
    node = int(graph.node[RANK].argmin())
    cells = np.zeros(3, dtype=np.int64)
    cells[axis] = rng.choice([-3, -1, 1, 2])
    description = f"node {node} is moved by {cells.tolist()} cells"
    return CellChange(graph, with_atom_moved(space, graph, node, cells), description)


def _periodic(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Change each crystal's cell, and compare its output with what the first output predicts."""
    found = [_change_for(model, graph) for graph in graphs]
    # A molecule has no change. It goes along as it is, so that the outputs keep their places.
    changes = [
        change or CellChange(graph, graph, "") for change, graph in zip(found, graphs, strict=True)
    ]
    before = model([change.before for change in changes])
    after = attempt(lambda: model([change.after for change in changes]), len(graphs))
    findings: list[Finding] = []
    for change, old, new in zip(found, before, after, strict=True):
        if change is None:
            findings.append(VACUOUS)
            continue
        expected = comparable(model, change.before, old)
        if change.is_doubled:
            expected = _expected_of_supercell(expected, _entries_that_double(model))
        describe = partial(str, change.description)
        findings.append(Comparison(expected, _in_order(change, new), describe))
    return findings


def takes_cell(model: Model) -> bool:
    space = model.spec.schema.space
    return space is not None and space.cell is not None


def _reads_cell(model: Model) -> bool:
    """Whether the cell changes an output. A model of molecules may take a cell and ignore it."""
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
    attempts=200,
    culprit=None,
)
