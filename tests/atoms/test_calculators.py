"""A calculator gets all that its structures carry, and is held to ASE's conventions."""

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.lj import LennardJones
from ase.calculators.mixing import SumCalculator
from ase.neighborlist import neighbor_list

import gnncheck
from checks import assert_script_fails, statuses
from gnncheck.torch_models.calculators import Extras, as_function

pytestmark = pytest.mark.usefixtures("named_laws_only")
MOTIONS = ["rotation", "reflection", "translation"]


class Screened(Calculator):
    """Charges within a smooth cutoff. Their forces are multiplied by ``sign``."""

    implemented_properties = ("energy", "forces")

    def __init__(self, sign=1):
        super().__init__()
        self.sign = sign

    def calculate(self, atoms=None, properties=None, system_changes=()):
        super().calculate(atoms, properties, system_changes)
        i, j, r, arms = neighbor_list("ijdD", atoms, 3.0)
        charges = atoms.get_initial_charges()
        pairs = charges[i] * charges[j]
        forces = np.zeros((len(atoms), 3))
        np.add.at(forces, i, (-3 * pairs * (3 - r) ** 2 / r)[:, None] * arms)
        self.results = {"energy": (pairs * (3 - r) ** 3).sum() / 2, "forces": self.sign * forces}


class EnergyOf(Calculator):
    implemented_properties = ("energy",)

    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def calculate(self, atoms=None, properties=None, system_changes=()):
        super().calculate(atoms, properties, system_changes)
        self.results = {"energy": float(self.formula(atoms))}


def water(**info):
    atoms = molecule("H2O")
    atoms.set_initial_charges([-0.8, 0.4, 0.4])
    atoms.info.update(info)
    return atoms


def arms(atoms):
    return atoms.positions - atoms.positions.mean(0)


def test_charges_follow_their_atoms_through_renumbering_and_supercells():
    salt = bulk("NaCl", "rocksalt", 4.6)
    salt.set_initial_charges([1, -1])
    laws = ["permutation", "periodic", "forces"]
    report = gnncheck.check(Screened(), data=salt, laws=laws)
    assert statuses(report, "passed") == set(laws)
    assert not report.not_tried


def test_a_counterexample_keeps_its_charges_and_info(tmp_path):
    data = water(charge=0, head="pbe", field=np.array([0.1, 0.2, 0.3]))
    found = gnncheck.check(Screened(-1), data=data, laws=["forces"])["forces"].counterexample
    assert_script_fails(found, model=Screened(-1))

    found.save(tmp_path / "found.xyz")
    saved = ase.io.read(tmp_path / "found.xyz")
    assert len(saved) == 2
    assert sorted(saved.get_initial_charges()) == pytest.approx([-0.6, 0.6])
    assert (saved.info["charge"], saved.info["head"], len(saved.info["field"])) == (0, "pbe", 3)

    found.save(tmp_path / "found.json")
    assert not gnncheck.replay(tmp_path / "found.json", Screened(-1), data=data)
    assert gnncheck.replay(tmp_path / "found.json", Screened(), data=data)


def test_structures_are_neutral_if_all_that_were_shown_are():
    def ewald(atoms):
        assert abs(atoms.get_initial_charges().sum()) < 1e-9
        return atoms.get_initial_charges() @ (arms(atoms) ** 2).sum(1)

    report = gnncheck.check(EnergyOf(ewald), data=water(), laws=["any_graph"])
    assert statuses(report, "passed") == {"any_graph"}


def test_targets_in_a_file_need_not_be_read():
    data = [water(target=value) for value in (1.5, 2.5)]
    for atoms in data:
        atoms.set_array("target", atoms.positions + atoms.info["target"])
    spec = gnncheck.infer(Screened(), data=data)
    assert {field.name for field in spec.fields if field.label} == {"arrays_target", "info_target"}


def test_any_array_and_any_info_arrive_in_their_own_types():
    def energy(atoms):
        assert type(atoms.info["charge"]) is int
        assert atoms.info["relaxed"] is True
        assert atoms.info["settings"] == {"head": "pbe"}
        assert set(atoms.arrays["atom type"]) <= {"OW", "HW"}
        assert set(atoms.arrays["batch-index"]) <= {0, 1}
        assert atoms.arrays["frozen"].dtype == bool
        weights = 1 + atoms.get_tags() + (atoms.arrays["atom type"] == "OW")
        return atoms.info["charge"] + weights @ (arms(atoms) ** 2).sum(1)

    first = water(charge=1, relaxed=True, settings={"head": "pbe"}, index=7)
    first.set_tags([0, 0, 1])
    first.set_array("atom type", np.array(["OW", "HW", "HW"]))
    first.set_array("batch-index", np.array([0, 1, 1]))
    first.set_array("frozen", np.array([True, False, False]))
    second = molecule("CH4")
    second.info["charge"] = -1
    laws = ["permutation", "any_graph", "rotation"]
    report = gnncheck.check(EnergyOf(energy), data=[first, second], laws=laws)
    assert statuses(report, "passed") == set(laws)


def test_vector_moments_turn_with_the_atoms_and_are_axial():
    def spin_orbit(atoms):
        moments, arm = atoms.get_initial_magnetic_moments(), arms(atoms)
        skew = (arm**2).sum(1) @ arm
        # The second term would change its sign in a mirror if the moments were polar.
        return ((moments * arm).sum(1) ** 2).sum() + (np.cross(arm, skew) * moments).sum()

    def easy_axis(atoms):
        return (atoms.get_initial_magnetic_moments()[:, 2] ** 2).sum() + (arms(atoms) ** 2).sum()

    data = water()
    data.set_initial_magnetic_moments([[0, 0, 2.2], [0.5, 0, 0], [0, -0.3, 0.4]])
    report = gnncheck.check(EnergyOf(spin_orbit), data=data, laws=MOTIONS)
    assert statuses(report, "passed") == set(MOTIONS)
    assert not gnncheck.check(EnergyOf(easy_axis), data=data, laws=["rotation"])


@pytest.mark.parametrize("is_vector", [True, False])
def test_three_numbers_of_an_unknown_name_turn_only_if_they_are_a_vector(is_vector):
    def energy(atoms):
        if is_vector:
            return ((arms(atoms) @ atoms.info["field"]) ** 2).sum()
        return (arms(atoms) ** 2).sum() * atoms.info["field"][0]

    data = water(field=np.array([0.1, 0.2, 0.3]))
    report = gnncheck.check(EnergyOf(energy), data=data, laws=["rotation"])
    assert statuses(report, "passed") == {"rotation"}


def test_a_change_of_info_alone_is_not_answered_from_the_cache():
    inner = EnergyOf(lambda atoms: atoms.info["charge"])
    function = as_function(SumCalculator([inner]), Extras(info={"charge": "charge"}))
    atom = np.array([1]), np.zeros((1, 3)), np.zeros((1, 3, 3)), np.zeros((1, 3), dtype=bool)
    assert [function(*atom, charge=np.array([q]))["energy"][0] for q in (1, 2)] == [1, 2]


def test_a_free_energy_that_is_listed_and_never_set_is_done_without():
    class Boastful(Screened):
        implemented_properties = ("energy", "free_energy", "forces")

    assert statuses(gnncheck.check(Boastful(), data=water(), laws=["forces"]), "passed")


@pytest.mark.parametrize("factor", [-1, 160.2, 0])
def test_stress_has_the_sign_and_the_unit_of_ase(factor):
    class OtherStress(LennardJones):
        def calculate(self, *arguments, **keywords):
            super().calculate(*arguments, **keywords)
            self.results["stress"] = factor * self.results["stress"]

    argon = OtherStress(sigma=3.4, epsilon=0.01, rc=7.0, smooth=True)
    report = gnncheck.check(argon, data=bulk("Ar"), laws=["forces"])
    assert statuses(report, "failed") == {"forces"}
    assert "stress" in report["forces"].counterexample.message
