"""ASE's calculators as models, its Atoms and files as data, and counterexamples as XYZ."""

import json

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

import gnncheck
from checks import assert_script_fails, built, statuses
from models import atoms as models

PHYSICS = ["rotation", "translation", "forces", "continuity", "periodic"]
WATER = "3\nwater\nO 0 0 0.12\nH 0 0.76 -0.48\nH 0 -0.76 -0.48\n"


def argon(**settings):
    return LennardJones(sigma=3.4, epsilon=0.01, rc=7.0, **settings)


def dimer_force(calculator, distance):
    return Atoms("Ar2", [(0, 0, 0), (distance, 0, 0)], calculator=calculator).get_forces()[0, 0]


@pytest.mark.usefixtures("without_unused")
def test_emt_passes_and_direct_calls_agree():
    copper = bulk("Cu", cubic=True)
    report = gnncheck.check(EMT(), data=copper, laws=PHYSICS)
    assert statuses(report, "passed") == set(PHYSICS)
    assert "stress, 1 dE/dε / volume" in report.binding

    def energy(atoms):
        return EMT().get_potential_energy(atoms)

    copper.rattle(0.1)
    ahead, behind, turned = copper.copy(), copper.copy(), copper.copy()
    ahead.positions[0, 0] += 1e-5
    behind.positions[0, 0] -= 1e-5
    turned.rotate(40, (1, 2, 3), rotate_cell=True)
    slope = (energy(ahead) - energy(behind)) / 2e-5
    assert EMT().get_forces(copper)[0, 0] == pytest.approx(-slope, rel=1e-6)
    assert energy(turned) == pytest.approx(energy(copper))
    assert energy(copper.repeat((2, 1, 1))) == pytest.approx(2 * energy(copper))


@pytest.fixture(scope="module")
def jumping():
    return gnncheck.check(argon(), data=bulk("Ar"), laws=["forces", "continuity"])


@pytest.mark.usefixtures("named_laws_only")
def test_lennard_jones_forces_jump_at_the_cutoff_unless_smoothed(jumping):
    assert statuses(jumping, "failed") == {"continuity"}
    assert statuses(jumping, "passed") == {"forces"}
    assert_script_fails(jumping["continuity"].counterexample, model=argon())
    assert abs(dimer_force(argon(), 7 - 1e-9) - dimer_force(argon(), 7 + 1e-9)) > 1e-4
    assert gnncheck.check(argon(smooth=True), data=bulk("Ar"), laws=["continuity"])
    assert abs(dimer_force(argon(smooth=True), 7 - 1e-9)) < 1e-10


@pytest.mark.usefixtures("named_laws_only")
def test_a_counterexample_shows_its_cell_and_is_saved_and_drawn(jumping, tmp_path):
    found = jumping["continuity"].counterexample
    assert "cell = [[" in found.described[0]
    found.save(tmp_path / "jump.xyz")
    saved, graph = ase.io.read(tmp_path / "jump.xyz"), found.graphs[0]
    assert np.allclose(saved.cell, graph.whole["cell"])
    assert np.allclose(saved.positions, graph.node["pos"])
    assert set(saved.symbols) == {"Ar"}
    page = jumping.to_html()
    assert all(f'class="{part}"' in page for part in ("structure", "cell", "curve", "jump"))
    found.save(tmp_path / "jump.json")
    assert not gnncheck.replay(tmp_path / "jump.json", argon(), data=bulk("Ar"))


@pytest.mark.usefixtures("named_laws_only")
def test_atoms_are_data_for_a_torch_model():
    data = [molecule("H2O"), molecule("CH4")]
    assert gnncheck.check(built(models.Potential), data=data, laws=["forces"])
    with pytest.raises(gnncheck.InputError, match="needs some structures"):
        gnncheck.check(EMT())
    with pytest.raises(gnncheck.InputError, match="no volume"):
        gnncheck.check(EMT(), data=Atoms("Cu", pbc=True))


def test_a_file_is_data_on_the_command_line(tmp_path, cli):
    (tmp_path / "water.xyz").write_text(WATER)
    target = "ase.calculators.lj:LennardJones()"
    flags = ["--data", "water.xyz", "--laws", "continuity", "--json", "report.json"]
    assert cli("check", target, *flags).returncode == 1
    [report] = json.loads((tmp_path / "report.json").read_text())["reports"]
    assert "is 3" in report["results"][0]["counterexample"]["message"]
    assert len(ase.io.read(next(tmp_path.glob(".gnncheck/*.xyz")))) == 2
    assert cli("replay", ".gnncheck", "--trust").returncode == 1
