"""Keeps the positions, the cell, the edges and all that follows from them consistent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gnncheck.generators import placing
from gnncheck.generators.choices import RANK
from gnncheck.generators.features import Style
from gnncheck.generators.neighbours import Neighbours, neighbours_within
from gnncheck.generators.spec.atom_kinds import AtomPositions, Cell, OfEdges, Periodic, Shifts
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.matrix_kinds import OnEdges
from gnncheck.generators.spec.spatial_kinds import Motion, Point
from gnncheck.generators.spec.value_kinds import Drawn, Ref
from gnncheck.reference.graphs.graph import Array, Graph

#: The edge array with the whole cells that each edge crosses, from its source to its target.
SHIFTS = "_shifts"
#: Most drawn structures have no more atoms than this, and awkward ones no more than the second.
_USUAL_ATOMS, _AWKWARD_ATOMS = 10, 5
#: More atoms than this are packed as in bulk matter. Fewer grow as a molecule does.
MOST_LOOSE = 24
#: Structures from the first size on stand for large ones, and from the second keep their size.
_LARGE, _BULK = 61, 71


def _first(fields: Sequence[Field], kind: type, rows: str) -> Field | None:
    return next((f for f in fields if isinstance(f.kind, kind) and f.rows == rows), None)


@dataclass(frozen=True)
class Space:
    """The fields of a spec that say where a graph's nodes are.

    Attributes:
        atoms: how to place them, if they are atoms.
        derived: the fields that follow from the others.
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
        points = _first(fields, AtomPositions, "node") or _first(fields, Point, "node")
        if points is None or not isinstance(points.kind, Point) or points.kind.axis != -1:
            return None
        cell, flags = _first(fields, Cell, "graph"), _first(fields, Periodic, "graph")
        derived = tuple(field for field in fields if isinstance(field.kind, OfEdges))
        atoms = None if cell is None else AtomPositions()
        if isinstance(points.kind, AtomPositions):
            atoms = points.kind
        radius = None
        if atoms is not None and cls.can_rebuild(fields):
            radius = atoms.cutoff or atoms.reach
        return cls(points, cell, flags, derived, atoms, radius)

    @staticmethod
    def can_rebuild(fields: Sequence[Field]) -> bool:
        """Whether there are edges, and they carry nothing that a new list would lose."""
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
        """The arrays that only this may draw or change."""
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
        """In Cartesian coordinates."""
        values = graph.node[self.points.name].astype(float)
        return values @ self.cell_of(graph) if self._is_fractional else values

    def neighbours_of(self, graph: Graph) -> Neighbours:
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
            graph = graph.with_whole(
                **{self.cell.name: cell.T if self.cell.kind.by_columns else cell}
            )
        if self._is_fractional:
            positions = positions @ np.linalg.pinv(self.cell_of(graph))
        return self._with_derived(graph.with_node(**{self.points.name: positions}))

    def strained(self, graph: Graph, matrix: Array) -> Graph:
        """With the positions and the cell multiplied by a matrix. The edges stay as they are."""
        if self.is_triangular and (cell := self.cell_of(graph) @ matrix).any():
            turning_back = np.linalg.solve(cell, np.linalg.cholesky(cell @ cell.T))
            matrix = matrix @ turning_back
        positions = self.positions_of(graph) @ matrix
        return self.placed(graph, positions, self.cell_of(graph) @ matrix if self.cell else None)

    def moved(self, graph: Graph, motion: Motion) -> Graph:
        positions = motion.turn(self.positions_of(graph)) + motion.shift
        cell = motion.turn(self.cell_of(graph)) if self.cell else None
        return self.placed(graph, positions, cell)

    def _with_derived(self, graph: Graph) -> Graph:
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
        """After any change: a list of neighbours is that of the positions again."""
        if self.radius is not None:
            found = neighbours_within(self.radius, self.positions_of(graph), self.lattice_of(graph))
            if not found.equals(self.neighbours_of(graph)):
                graph = with_neighbours(graph, found)
        return self._with_derived(graph)

    def resized(self, graph: Graph, least: int, style: Style, rng: np.random.Generator) -> Graph:
        """A bare structure, cut down to a size that is worth its cost for atoms."""
        if self.atoms is None:
            return graph
        size = graph.num_nodes
        if style.pattern != "random":
            size = min(size, int(rng.choice([2, 2, 3, 4, _AWKWARD_ATOMS])))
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
        shape, flags = placing.Arrangement(), np.ones(3, dtype=bool)
        if style.pattern != "random":
            shape = placing.AWKWARD_ARRANGEMENTS[rng.integers(len(placing.AWKWARD_ARRANGEMENTS))]
            flags = rng.random(3) < 0.6
        if self.flags is not None and self.flags.name not in graph.whole:
            graph = graph.with_whole(**{self.flags.name: np.resize(flags, self.flags.row_shape)})
        n, spacing = graph.num_nodes, self.atoms.spacing
        if self.cell is not None and self.cell.name not in graph.whole:
            kind = self.cell.kind
            assert isinstance(kind, Cell)
            room = self.atoms.volume if n > MOST_LOOSE else placing.LEAST_ROOM * spacing**3
            graph = graph.with_whole(**{self.cell.name: kind.drawn(n * room, shape, rng)})
        if self.points.name in graph.node:
            return self.repair(graph)
        lattice = self.lattice_of(graph)
        if n > MOST_LOOSE:
            cell = self.cell_of(graph)
            positions = placing.packed_atoms(n, spacing, self.atoms.volume, cell, rng)
        else:
            positions = placing.random_atoms(n, spacing, lattice, shape, rng)
        if n == 2 and self.cell is None and style.pattern != "random":
            positions = self._stretched(positions, rng)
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
        return self.strained(graph, np.eye(3) * (1 - size * abs(rng.standard_normal())))

    def simplify(self, graph: Graph) -> Iterator[Graph]:
        """Rounder positions and cells, which move no atom by much."""
        if self.atoms is None:
            return
        positions, cell = self.positions_of(graph), self.cell_of(graph)
        coarsest = 1 - int(np.floor(np.log10(self.spacing * 1.5)))
        for digits in range(coarsest, coarsest + 3):
            # Adding zero turns -0.0 into 0.0.
            rounder = self.placed(graph, positions.round(digits) + 0.0, cell.round(digits) + 0.0)
            if rounder == graph:
                return
            yield rounder


def with_neighbours(graph: Graph, neighbours: Neighbours, **arrays: Array) -> Graph:
    """The graph with these edges, which have these arrays and none of the old ones."""
    if RANK in graph.edge:
        arrays[RANK] = np.random.default_rng(0).permutation(len(neighbours.shifts))
    return graph.with_edge_list(neighbours.edges, {**arrays, SHIFTS: neighbours.shifts})


def _to_nearest_images(graph: Graph, positions: Array, lattice: Array) -> Graph:
    """One edge for each pair that had any, to the nearest image of its target."""
    source, target = graph.edge_index
    first = np.unique(source * graph.num_nodes + target, return_index=True)[1]
    graph = graph.take("edge", np.sort(first[source[first] != target[first]]))
    apart = positions[graph.edge_index[1]] - positions[graph.edge_index[0]]
    return graph.with_edge(**{SHIFTS: -np.round(apart @ np.linalg.pinv(lattice)).astype(np.int64)})
