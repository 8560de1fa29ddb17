"""The geometry that is drawn, and the kinds that move it."""

import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list

import gnncheck
from gnncheck import Field
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.placing import heights, packed_atoms, random_rotation
from gnncheck.generators.spec.spatial_kinds import Motion

SPEC = gnncheck.Spec(
    inputs={
        "pos": Field("node", gnncheck.AtomPositions(spacing=1.5, cutoff=3.0)),
        "cell": Field("graph", gnncheck.Cell(3.5, 5.0)),
        "pbc": Field("graph", gnncheck.Periodic()),
        "edge_index": Field("edge", gnncheck.Ends(), axes=(1,)),
        "shifts": Field("edge", gnncheck.Shifts()),
        "lengths": Field("edge", gnncheck.EdgeLength()),
    }
)


@pytest.fixture(scope="module")
def graphs():
    return Corpus(SPEC, seed=0).varied


def test_the_list_of_neighbours_is_ases_even_after_a_deletion(graphs):
    smaller = [SPEC.schema.repair(graph.without_edges([0])) for graph in graphs if graph.num_edges]
    for graph in [*graphs[:30], *smaller[:10]]:
        atoms = Atoms(positions=graph.node["pos"], cell=graph.whole["cell"], pbc=graph.whole["pbc"])
        i, j, shifts, lengths = neighbor_list("ijSd", atoms, 3.0)
        ours = np.column_stack([*graph.edge_index, graph.edge["shifts"]])
        assert sorted(ours.tolist()) == sorted(np.column_stack([i, j, shifts]).tolist())
        assert np.allclose(np.sort(graph.edge["lengths"]), np.sort(lengths))


def test_structures_are_sensible_and_have_corners(graphs):
    assert min(graph.edge["lengths"].min(initial=9) for graph in graphs) > 1.1
    assert min(heights(graph.whole["cell"]).min() for graph in graphs) >= 3.5
    positions = [graph.node["pos"] for graph in graphs]
    ranks = {np.linalg.matrix_rank(p - p[0], 1e-9) for p in positions if len(p) > 3}
    assert ranks == {1, 2, 3}
    assert {1, 2} <= set(map(len, positions))
    assert any(len(p) > 1 and (np.ptp(p, axis=0) == 0).sum() == 2 for p in positions)
    fractions = [graph.node["pos"] @ np.linalg.inv(graph.whole["cell"]) for graph in graphs]
    assert {bool(((f >= 0) & (f < 1)).all()) for f in fractions} == {True, False}
    assert len({tuple(graph.whole["pbc"]) for graph in graphs}) > 3


def test_irreps_move_as_the_harmonics_of_e3nns_basis():
    def harmonics(points):
        x, y, z = points.T
        second = [x * z, x * y, (y**2 - (x**2 + z**2) / 2) / 3**0.5, y * z, (z**2 - x**2) / 2]
        return np.column_stack([points, *second])

    rng = np.random.default_rng(0)
    points, motion = rng.standard_normal((5, 3)), Motion(-random_rotation(3, rng), np.zeros(3))
    moved = gnncheck.Irreps("1x1o + 2e").moved(harmonics(points), motion)
    assert np.allclose(moved, harmonics(motion.turn(points)))


def test_another_librarys_irreps_declare_a_field():
    class Theirs(str):
        num_irreps = 3

    assert Field("node", Theirs("2x0e+1x1o")).row_shape == (5,)


def test_each_periodic_flag_is_drawn_both_ways(graphs):
    [flags] = (feature for feature in SPEC.schema.features if feature.name == "pbc")
    rng = np.random.default_rng(0)
    assert len({tuple(flags.of(flags.draw(graphs[0], rng))) for _ in range(60)}) == 8


@pytest.mark.parametrize("cell", [np.zeros((3, 3)), np.array([[9, 0, 0], [3, 10, 0], [1, -2, 11]])])
def test_bulk_matter_has_its_density_and_no_clashes(cell):
    points = packed_atoms(100, 1.1, 10.0, cell, np.random.default_rng(0))
    found = neighbor_list("id", Atoms(positions=points, cell=cell, pbc=cell.any()), 4.0)
    assert found[1].min() > 0.8 * 1.1
    assert 22 < np.bincount(found[0]).max() < 36  # A ball of that radius holds 27.
