"""Where the nodes of a counterexample are in space, as plain data."""

from typing import Any

import msgspec
import numpy as np

from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Graph
from gnncheck.xyz import from_ase

Triple = tuple[float, float, float]
_HEAVIEST_ELEMENT = 118


class Structure(msgspec.Struct, frozen=True):
    """
    Attributes:
        positions: Cartesian, with a third coordinate of 0 for points in a plane.
        numbers: the atomic numbers, or zeros if the model is not given any.
        bonds: the edges that stay within the cell, each once.
    """

    positions: list[Triple]
    numbers: list[int]
    cell: tuple[Triple, Triple, Triple]
    pbc: tuple[bool, bool, bool]
    bonds: list[tuple[int, int]]

    def to_atoms(self) -> Any:
        """As ASE's ``Atoms``."""
        return from_ase("ase").Atoms(self.numbers, self.positions, cell=self.cell, pbc=self.pbc)


def structure_of(graph: Graph, spec: Spec) -> Structure | None:
    """None unless each node has one point."""
    space = spec.schema.space
    if space is None or space.points.row_shape not in ((2,), (3,)):
        return None
    positions = np.zeros((graph.num_nodes, 3))
    positions[:, : space.points.row_shape[0]] = space.positions_of(graph)
    numbers = np.zeros(graph.num_nodes, dtype=int)
    if space.atoms is not None and space.atoms.numbers is not None:
        numbers = graph.node[space.atoms.numbers].ravel().astype(int).clip(0, _HEAVIEST_ELEMENT)
    edges, shifts = space.neighbours_of(graph)
    inside = edges[:, ~shifts.any(axis=1)] if spec.has_edges else edges[:, :0]
    plain = {
        "positions": positions.tolist(),
        "numbers": numbers.tolist(),
        "cell": space.cell_of(graph).tolist(),
        "pbc": space.lattice_of(graph).any(axis=1).tolist(),
        "bonds": np.unique(np.sort(inside.T, axis=1), axis=0).tolist(),
    }
    return msgspec.convert(plain, Structure)
