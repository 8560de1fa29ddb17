"""Keeps the geometric arrays of a graph consistent with one another.

A model of atoms may take positions, a cell by which a crystal repeats, flags for the axes along
which it does, the pairs of atoms within some distance as edges, and each edge's vector or length.
None of these can be drawn or changed alone. ``Space`` draws them together, and after a change to
the positions it computes the others again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gnncheck.generators import placing
from gnncheck.generators.choices import RANK
from gnncheck.generators.features import Style, rounded
from gnncheck.generators.neighbours import Neighbours, neighbours_within
from gnncheck.generators.spec.atom_kinds import AtomPositions, Cell, OfEdges, Periodic, Shifts
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.matrix_kinds import OnEdges
from gnncheck.generators.spec.spatial_kinds import Motion, Point
from gnncheck.generators.spec.value_kinds import Drawn, Ref
from gnncheck.reference.graphs.graph import Array, Graph

#: The edge array with the whole cells that each edge crosses, from its source to its target.
SHIFTS = "_shifts"
#: Most drawn structures have about so many atoms at most.
_USUAL_ATOMS = 10
#: The sizes of corner cases, such as atoms on a line. Pairs are twice as likely.
_AWKWARD_SIZES = (2, 2, 3, 4, 5)
#: More atoms than this are packed as in bulk matter. Fewer grow as a molecule does.
MOST_LOOSE = 24
#: A graph of at least so many nodes becomes the largest molecule.
_LARGE = 61
#: A graph of at least so many nodes keeps its size, and becomes bulk matter.
_BULK = 71


def _first(fields: Sequence[Field], kind: type, rows: str) -> Field | None:
    """The first field of this kind with these rows, if there is one."""
    for field in fields:
        if isinstance(field.kind, kind) and field.rows == rows:
            return field
    return None


@dataclass(frozen=True)
class Space:
    """The fields of a spec that say where a graph's nodes are.

    Attributes:
        flags: the field that says along which of the cell's vectors a crystal repeats.
        derived: the fields that follow from the others, such as the length of each edge.
        atoms: how to place the nodes, if they are atoms and not just any points.
        radius: if the edges are exactly the pairs within some distance, that distance.
    """

    points: Field
    cell: Field | None = None
    flags: Field | None = None
    derived: tuple[Field, ...] = ()
    atoms: AtomPositions | None = None
    radius: float | None = None

    @classmethod
    def of(cls, fields: Sequence[Field]) -> "Space | None":
        """The space that these input fields describe, or None if they hold no positions."""
        points = _first(fields, AtomPositions, "node") or _first(fields, Point, "node")
        if points is None or not isinstance(points.kind, Point) or points.kind.axis != -1:
            return None
        cell = _first(fields, Cell, "graph")
        flags = _first(fields, Periodic, "graph")
        derived = tuple(field for field in fields if isinstance(field.kind, OfEdges))
        atoms = None
        if isinstance(points.kind, AtomPositions):
            atoms = points.kind
        elif cell is not None:  # Points in a cell are taken for atoms.
            atoms = AtomPositions()
        radius = None
        if atoms is not None and cls.can_rebuild(fields):
            radius = atoms.cutoff or atoms.reach
        return cls(points, cell, flags, derived, atoms, radius)

    @staticmethod
    def can_rebuild(fields: Sequence[Field]) -> bool:
        """Whether the edges can be found anew from the positions.

        They cannot if they have features of their own, or if some index may point at them.
        """
        for field in fields:
            if isinstance(field.kind, Ref | OnEdges):
                return False
            is_drawn = isinstance(field.kind, Drawn) and not isinstance(field.kind, OfEdges)
            if is_drawn and field.rows == "edge":
                return False
        return any(field.kind.shows_edges for field in fields)

    @property
    def spacing(self) -> float:
        """The usual distance between neighbours."""
        assert isinstance(self.points.kind, Point)
        return self.atoms.spacing if self.atoms else self.points.kind.spread

    @property
    def names(self) -> set[str]:
        """The names of the arrays that must not be drawn or changed alone."""
        fields: list[Field | None] = list(self.derived)
        if self.atoms is not None:
            fields += [self.points, self.cell, self.flags]
        return {field.name for field in fields if field is not None}

    def cell_of(self, graph: Graph) -> Array:
        """The cell's vectors as rows, or zeros if there is none."""
        if self.cell is None:
            return np.zeros((3, 3))
        assert isinstance(self.cell.kind, Cell)
        cell = graph.whole[self.cell.name].astype(float)
        return cell.T if self.cell.kind.by_columns else cell

    def lattice_of(self, graph: Graph) -> Array:
        """The cell, with zeros for the vectors along which the graph does not repeat."""
        if self.flags is None:
            return self.cell_of(graph)
        repeats = np.reshape(graph.whole[self.flags.name] != 0, (-1, 1))
        return np.asarray(self.cell_of(graph) * repeats)

    def positions_of(self, graph: Graph) -> Array:
        """``[n, 3]``, in Cartesian coordinates even if the model takes fractions of the cell."""
        values = graph.node[self.points.name].astype(float)
        return values @ self.cell_of(graph) if self._is_fractional else values

    def neighbours_of(self, graph: Graph) -> Neighbours:
        """The edges with the cells that they cross. A user's graph has those only as an input."""
        shifts = graph.edge.get(SHIFTS)
        if shifts is not None:
            return Neighbours(graph.edge_index, shifts)
        shifts = np.zeros((graph.num_edges, 3), dtype=np.int64)
        for field in self.derived:
            if isinstance(field.kind, Shifts) and field.name in graph.edge:
                shifts = field.kind.whole_cells(graph.edge[field.name], self.cell_of(graph))
        return Neighbours(graph.edge_index, shifts)

    @property
    def is_triangular(self) -> bool:
        """Whether the cell must stay so, and so cannot be turned."""
        kind = self.cell.kind if self.cell else None
        return isinstance(kind, Cell) and kind.triangular

    @property
    def _is_fractional(self) -> bool:
        return self.atoms is not None and self.atoms.fractional and self.cell is not None

    def placed(self, graph: Graph, positions: Array, cell: Array | None = None) -> Graph:
        """With other positions, and perhaps another cell. The edges stay as they are."""
        if cell is not None and self.cell is not None:
            assert isinstance(self.cell.kind, Cell)
            as_taken = cell.T if self.cell.kind.by_columns else cell
            graph = graph.with_whole(**{self.cell.name: as_taken})
        if self._is_fractional:
            positions = positions @ np.linalg.pinv(self.cell_of(graph))
        return self._with_derived(graph.with_node(**{self.points.name: positions}))

    def strained(self, graph: Graph, matrix: Array) -> Graph:
        """With the positions and the cell multiplied by a matrix. The edges stay as they are."""
        if self.is_triangular:
            skewed = self.cell_of(graph) @ matrix
            if skewed.any():  # Add the rotation that makes the cell triangular again.
                triangular = np.linalg.cholesky(skewed @ skewed.T)
                matrix = matrix @ np.linalg.solve(skewed, triangular)
        positions = self.positions_of(graph) @ matrix
        cell = self.cell_of(graph) @ matrix if self.cell else None
        return self.placed(graph, positions, cell)

    def moved(self, graph: Graph, motion: Motion) -> Graph:
        """The graph after a rigid motion of its positions and its cell."""
        positions = motion.turn(self.positions_of(graph)) + motion.shift
        cell = motion.turn(self.cell_of(graph)) if self.cell else None
        return self.placed(graph, positions, cell)

    def _with_derived(self, graph: Graph) -> Graph:
        """Compute again the edges' vectors, lengths and shifts that the model takes."""
        if not self.derived:
            return graph
        neighbours, cell = self.neighbours_of(graph), self.cell_of(graph)
        vectors = neighbours.vectors(self.positions_of(graph), cell)
        arrays = {SHIFTS: neighbours.shifts}
        for field in self.derived:
            assert isinstance(field.kind, OfEdges)
            values = field.kind.of(vectors, neighbours.shifts, cell)
            arrays[field.name] = values.reshape(len(values), *field.row_shape)
        return graph.with_edge(**arrays)

    def repair(self, graph: Graph) -> Graph:
        """After any change, make the edges and their arrays fit the positions again."""
        if self.radius is not None:
            found = neighbours_within(self.radius, self.positions_of(graph), self.lattice_of(graph))
            if not found.equals(self.neighbours_of(graph)):
                graph = with_neighbours(graph, found)
        return self._with_derived(graph)

    def resized(self, graph: Graph, least: int, style: Style, rng: np.random.Generator) -> Graph:
        """A graph without features, cut down to a number of atoms that is quick to run.

        The corpus's sizes are meant for sparse graphs, and atoms have many neighbours each.
        """
        if self.atoms is None:
            return graph
        size = graph.num_nodes
        if style.pattern != "random":  # A corner case.
            size = min(size, int(rng.choice(_AWKWARD_SIZES)))
        elif _LARGE <= size < _BULK:
            size = MOST_LOOSE
        elif _USUAL_ATOMS + 1 < size < _LARGE:
            size = 2 + size % _USUAL_ATOMS
        size = max(min(size, self.atoms.most), least)
        return graph.subgraph(np.arange(size)) if size < graph.num_nodes else graph

    def complete(self, graph: Graph, style: Style, rng: np.random.Generator) -> Graph:
        """Draw whichever of the flags, the cell and the positions the graph lacks."""
        if self.atoms is None:
            return graph
        n, spacing = graph.num_nodes, self.atoms.spacing
        is_bulk = n > MOST_LOOSE
        is_corner_case = style.pattern != "random"
        arrangement = placing.Arrangement()
        flags = np.ones(3, dtype=bool)
        if is_corner_case:
            awkward = placing.AWKWARD_ARRANGEMENTS
            arrangement = awkward[rng.integers(len(awkward))]
            flags = rng.random(3) < 0.6

        if self.flags is not None and self.flags.name not in graph.whole:
            graph = graph.with_whole(**{self.flags.name: np.resize(flags, self.flags.row_shape)})
        if self.cell is not None and self.cell.name not in graph.whole:
            assert isinstance(self.cell.kind, Cell)
            room = self.atoms.volume if is_bulk else placing.LEAST_ROOM * spacing**3
            cell = self.cell.kind.drawn(n * room, arrangement, rng)
            graph = graph.with_whole(**{self.cell.name: cell})
        if self.points.name in graph.node:
            return self.repair(graph)

        lattice = self.lattice_of(graph)
        if is_bulk:
            positions = placing.packed_atoms(
                n, spacing, self.atoms.volume, self.cell_of(graph), rng
            )
        else:
            positions = placing.random_atoms(n, spacing, lattice, arrangement, rng)
        is_lone_pair = n == 2 and self.cell is None
        if is_lone_pair and is_corner_case:
            positions = self._stretched(positions, rng)
        # With no radius to find neighbours by, the graph's own edges stay and need shifts.
        if self.cell is not None and self.radius is None:
            graph = _to_nearest_images(graph, positions, lattice)
        return self.repair(self.placed(graph, positions))

    def _stretched(self, pair: Array, rng: np.random.Generator) -> Array:
        """A pair just inside or outside the radius, or if none is known at any distance."""
        distance = self.spacing * rng.uniform(1, 8)
        if self.radius is not None:
            distance = self.radius * rng.choice([0.9, 0.99, 1.01])
        return np.asarray(pair * distance / np.linalg.norm(pair[1] - pair[0]))

    def jitter(self, graph: Graph, rng: np.random.Generator, size: float) -> Graph:
        """A change of scale that is only large enough to alter rounding."""
        if self.atoms is None:
            return self._with_derived(graph)
        factor = 1 - size * abs(rng.standard_normal())
        return self.strained(graph, np.eye(3) * factor)

    def simplify(self, graph: Graph) -> Iterator[Graph]:
        """Rounder positions and cells, which move no atom by much."""
        if self.atoms is None:
            return
        positions, cell = self.positions_of(graph), self.cell_of(graph)
        # Start one digit finer than the spacing: tenths, for atoms that are 1.2 apart.
        coarsest = 1 - int(np.floor(np.log10(self.spacing * 1.5)))
        for digits in range(coarsest, coarsest + 3):
            rounder = self.placed(graph, rounded(positions, digits), rounded(cell, digits))
            if rounder == graph:
                return
            yield rounder


def with_neighbours(graph: Graph, neighbours: Neighbours, **arrays: Array) -> Graph:
    """The graph with these edges, which have these arrays and none of the old ones."""
    if RANK in graph.edge:  # New edges need their own random order, for laws that shuffle them.
        arrays[RANK] = np.random.default_rng(0).permutation(len(neighbours.shifts))
    return graph.with_edge_list(neighbours.edges, {**arrays, SHIFTS: neighbours.shifts})


def _to_nearest_images(graph: Graph, positions: Array, lattice: Array) -> Graph:
    """One edge for each pair that had any, to the nearest image of its target."""
    source, target = graph.edge_index
    _, first_of_each_pair = np.unique(source * graph.num_nodes + target, return_index=True)
    is_loop = source[first_of_each_pair] == target[first_of_each_pair]
    graph = graph.take("edge", np.sort(first_of_each_pair[~is_loop]))

    source, target = graph.edge_index
    apart = positions[target] - positions[source]  # [E, 3]
    cells_apart = np.round(apart @ np.linalg.pinv(lattice)).astype(np.int64)
    return graph.with_edge(**{SHIFTS: -cells_apart})
