"""Large structures, supercells of awkward inputs, and the conventions of published potentials."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import gnncheck
from checks import assert_script_fails, built
from gnncheck.properties.engine.advice import brief
from gnncheck.properties.laws.registry import LAWS
from models import atoms

pytestmark = pytest.mark.usefixtures("without_unused")


def result(law, make, example):
    return gnncheck.check(built(make), example=built(example), laws=[law])[law]


@pytest.mark.parametrize(("nearest", "name"), [(False, "permutation"), (True, "continuity")])
@pytest.mark.usefixtures("named_laws_only")
def test_a_cap_on_neighbours_shows_in_bulk(nearest, name):
    make, law = partial(atoms.Capped, nearest), replace(LAWS[name], attempts=3)
    report = gnncheck.check(built(make), example=built(atoms.molecule)[:2], laws=[law])
    found = report[name].counterexample
    assert found.graphs[0].num_nodes > 32
    assert_script_fails(found, model=built(make))


@pytest.mark.usefixtures("named_laws_only")
def test_a_small_fault_in_the_forces_shows_though_the_code_names_float32():
    assert result("forces", atoms.InFloat32, atoms.molecule).status == "passed"
    make = partial(atoms.InFloat32, hidden=1e-4)
    assert_script_fails(result("forces", make, atoms.molecule).counterexample, model=built(make))


@pytest.mark.parametrize(
    ("effect", "left_out"),
    [(lambda q, n: q, False), (lambda q, n: q / n, False), (lambda q, n: q + q / n, True)],
)
@pytest.mark.usefixtures("named_laws_only")
def test_supercells_are_tried_beside_a_total_charge(effect, left_out):
    def check(**settings):
        model = built(lambda: atoms.Charged(effect, **settings))
        laws = [brief(LAWS["periodic"])]
        return gnncheck.check(model, data=built(atoms.charged_cells), laws=laws, profile="quick")

    report = check()
    assert report.ok, report
    assert any("unless charge is zero" in line for line in report.not_tried) == left_out
    assert "doubled" in check(pool=torch.norm)["periodic"].counterexample.change


@pytest.mark.usefixtures("named_laws_only")
def test_supercells_are_tried_with_triplets():
    assert result("periodic", atoms.Triplets, atoms.with_triplets).status == "passed"
    found = result("periodic", partial(atoms.Triplets, torch.norm), atoms.with_triplets)
    assert "doubled" in found.counterexample.change


@pytest.mark.usefixtures("named_laws_only")
def test_a_supercell_keeps_its_edges_sorted():
    class NeedsOrder(atoms.Crystal):
        def forward(self, data):
            assert (data["edge_index"][1].diff() >= 0).all()
            return super().forward(data)

    spec = gnncheck.infer(built(atoms.Crystal), example=built(atoms.crystal))
    spec = replace(spec, order={"edge": "target"}, outputs={})
    assert gnncheck.check(built(NeedsOrder), spec=spec, laws=[brief(LAWS["periodic"])])


@pytest.mark.usefixtures("verdicts_only")
def test_a_model_may_need_a_triangular_cell_but_not_a_square_one():
    example = built(atoms.in_a_box)
    report = gnncheck.check(built(atoms.NearestImage), example=example)
    assert report.ok, report
    assert "triangular cell" in report.binding
    assert "rotation" in [advice.law for advice in report.advice]
    square = partial(atoms.NearestImage, is_skewed=False)
    assert result("periodic", square, atoms.in_a_box).status == "failed"


def test_one_cell_may_be_meant_for_all_the_graphs_of_a_call():
    class Shared(atoms.Crystal):
        def forward(self, data):
            cells = data["cell"][:3].expand(int(data["batch"].max()) + 1, 3, 3)
            return super().forward(data | {"cell": cells})

    class Own(atoms.Crystal):
        def forward(self, data):
            return super().forward(data | {"cell": data["cell"].view(-1, 3, 3)})

    (data,) = built(atoms.crystal)
    example = (data | {"cell": data["cell"][0]},)
    assert gnncheck.infer(built(Shared), example=example).batching == "none"
    assert gnncheck.infer(built(Own), example=example).batching != "none"


@pytest.mark.parametrize(("sign", "status"), [(1, "passed"), (-1, "failed")])
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_edge_vectors_follow_the_positions_though_their_cell_is_no_input(sign, status):
    make = partial(atoms.GivenVectors, sign)
    assert result("forces", make, atoms.without_its_cell).status == status


@pytest.mark.usefixtures("verdicts_only")
def test_a_pair_is_read_by_the_two_words_of_its_name():
    def energies(species_coordinates):
        species, coordinates = species_coordinates
        return species * (coordinates - coordinates.mean(0)).abs().sum(1)

    report = gnncheck.check(energies, example=(built(atoms.molecule)[:2],))
    assert report["rotation"].status == "failed"


@pytest.mark.parametrize(
    "outputs",
    [
        lambda e, slope, pos: {"energy": e, "neg_grad": -slope},
        lambda e, slope, pos: {"energy": e, "forces_std": slope.abs(), "inferred_forces": -slope},
    ],
)
@pytest.mark.usefixtures("named_laws_only")
def test_a_name_may_say_that_it_is_no_gradient_or_no_force(outputs):
    assert result("forces", atoms.returning(outputs), atoms.molecule).status == "passed"
