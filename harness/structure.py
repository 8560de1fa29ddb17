"""Where the nodes of a counterexample are in space, as plain data."""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.xyz import from_ase

Triple = tuple[float, float, float]
_HEAVIEST_ELEMENT = 118


class Structure(msgspec.Struct, frozen=True, omit_defaults=True):
    """A graph as a molecule or a crystal.

    Attributes:
        positions: Cartesian, with a third coordinate of 0 for points in a plane.
        numbers: the atomic numbers, or zeros if the model is not given any.
        bonds: the edges that stay within the cell, each once.
        arrays, info: what else a calculator was given, such as charges, under ASE's keys.
    """

    positions: list[Triple]
    numbers: list[int]
    cell: tuple[Triple, Triple, Triple]
    pbc: tuple[bool, bool, bool]
    bonds: list[tuple[int, int]]
    arrays: dict[str, list[Any]] = {}
    info: dict[str, Any] = {}

    def to_atoms(self) -> Any:
        """As ASE's ``Atoms``."""
        atoms = from_ase("ase").Atoms(self.numbers, self.positions, cell=self.cell, pbc=self.pbc)
        for key, rows in self.arrays.items():
            atoms.set_array(key, np.array(rows))
        for key, value in self.info.items():
            atoms.info[key] = _as_ase_holds(value)
        return atoms


def structure_of(
    graph: Graph, spec: Spec, arrays: dict[str, Any], info: dict[str, Any]
) -> Structure | None:
    """The graph as a structure in space. None unless each node has one point, in 2D or 3D."""
    space = spec.schema.space
    if space is None or space.points.row_shape not in ((2,), (3,)):
        return None
    [dimensions] = space.points.row_shape
    positions = np.zeros((graph.num_nodes, 3))
    positions[:, :dimensions] = space.positions_of(graph)
    plain = {
        "positions": positions.tolist(),
        "numbers": _atomic_numbers(graph, space).tolist(),
        "cell": space.cell_of(graph).tolist(),
        "pbc": space.lattice_of(graph).any(axis=1).tolist(),
        "bonds": _bonds(graph, space).tolist() if spec.has_edges else [],
        "arrays": arrays,
        "info": {str(key): value for key, value in info.items()},
    }
    return msgspec.convert(plain, Structure)


def _atomic_numbers(graph: Graph, space: Space) -> Array:
    if space.atoms is None or space.atoms.numbers is None:
        return np.zeros(graph.num_nodes, dtype=int)
    numbers = graph.node[space.atoms.numbers].ravel().astype(int)
    return np.asarray(numbers.clip(0, _HEAVIEST_ELEMENT))


def _bonds(graph: Graph, space: Space) -> Array:
    """``[bonds, 2]``, with the lower end first."""
    edges, shifts = space.neighbours_of(graph)  # [2, edges] and [edges, 3]
    stays_in_cell = ~shifts.any(axis=1)
    pairs = np.sort(edges[:, stays_in_cell].T, axis=1)
    return np.unique(pairs, axis=0)


def _as_ase_holds(value: Any) -> Any:
    """A saved value of ``info`` as ASE had it: a list of numbers becomes an array again."""
    if isinstance(value, list):
        with suppress(ValueError):  # A ragged list stays a list.
            if np.array(value).dtype.kind in "biuf":
                return np.array(value)
    return value
