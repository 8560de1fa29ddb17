"""Measures how closely the atoms of the user's examples are packed.

A ``Space`` gives each example's positions, of ``[N, 3]``, and its *lattice*, of ``[3, 3]``. The
rows of a lattice are the vectors by which a crystal repeats. A molecule's lattice is all zeros.

The *spacing* is the usual distance from an atom to its nearest neighbour.
"""

from math import ceil

import numpy as np

from gnncheck.generators.neighbours import neighbours_within
from gnncheck.generators.placing import ORGANIC_ROOM
from gnncheck.generators.spec.atom_kinds import AtomPositions
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.example.fitting import rounded
from gnncheck.inference.geometry.measures import measured_graphs, space_in
from gnncheck.reference.graphs.graph import Array

#: The search for each atom's nearest neighbour widens its radius by this factor at each step.
_WIDENING = 1.5
#: That search stops once no more than this share of the atoms have found no neighbour.
_SHARE_WITHOUT_NEIGHBOUR = 0.25
#: It also stops once its radius is this many times the width of the structure.
_WIDEST_SEARCH = 4
#: The density around an atom is measured in a ball whose radius is this many spacings.
_DENSITY_RADIUS = 3


def median_spacing(spec: Spec) -> float:
    """The median distance from an atom to its nearest neighbour, to three significant digits."""
    space = space_in(spec)
    distances = []
    for graph in measured_graphs(spec):
        distances += _distances_to_nearest(space.positions_of(graph), space.lattice_of(graph))
    if not distances:
        return AtomPositions().spacing  # The default.
    return rounded(float(np.median(distances)), round)


def _distances_to_nearest(positions: Array, lattice: Array) -> list[float]:
    """Each atom's distance to its nearest neighbour. Atoms far from all others are left out."""
    width = float(max(np.ptp(positions, axis=0).max(), np.abs(lattice).max()))
    # Starting small avoids listing all the pairs of a large structure.
    radius = width / len(positions)
    shortest = np.full(len(positions), np.inf)
    while 0 < radius < _WIDEST_SEARCH * width:
        pairs = neighbours_within(radius, positions, lattice)
        sources = pairs.edges[0]
        np.minimum.at(shortest, sources, pairs.lengths(positions, lattice))
        if np.isinf(shortest).mean() <= _SHARE_WITHOUT_NEIGHBOUR:
            break
        radius *= _WIDENING
    return list(shortest[np.isfinite(shortest) & (shortest > 0)].tolist())


def volume_per_atom(spec: Spec, spacing: float) -> float | None:
    """The volume for each atom where the examples are densest.

    Gives None if that is no denser than organic matter, which is what is drawn by default.
    """
    space = space_in(spec)
    radius = _DENSITY_RADIUS * spacing
    most_neighbours = 0
    for graph in measured_graphs(spec):
        pairs = neighbours_within(radius, space.positions_of(graph), space.lattice_of(graph))
        neighbour_counts = np.bincount(pairs.edges[0], minlength=1)
        most_neighbours = max(most_neighbours, int(neighbour_counts.max()))
    volume = ball_volume(radius) / (most_neighbours + 1)  # The atom in the middle counts too.
    organic_volume = ORGANIC_ROOM * spacing**3
    return rounded(volume, ceil) if volume < organic_volume else None


def ball_volume(radius: float) -> float:
    return 4 / 3 * np.pi * radius**3
