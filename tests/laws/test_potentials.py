"""Verdicts on potentials and on other models of points, each law shown able to fail."""

import pytest
import torch

import gnncheck
from checks import assert_script_fails, built, statuses
from models import atoms

pytestmark = pytest.mark.usefixtures("without_unused")
MOTIONS = ["rotation", "reflection", "translation"]
MOVING = built(atoms.chain), atoms.EDGES, built(atoms.chain, seed=1)


def checked(make, example, **options):
    return gnncheck.check(built(make), example=built(example), **options)


def test_a_correct_crystal_keeps_every_law_by_default():
    report = checked(atoms.Crystal, atoms.crystal)
    assert report.ok, report
    assert statuses(report, "passed") >= {*MOTIONS, "forces", "continuity", "periodic", "gradients"}
    assert any("cutoff=" in line for line in report.not_tried)
    [advice] = report.advice
    assert advice.law == "finite"
    assert not advice.counterexample.graphs[0].whole["data['cell']"].any()
    assert gnncheck.Spec.from_dict(report.spec.to_dict()) == report.spec
    assert eval(repr(report.spec)) == report.spec


def forces_are(forces):
    return atoms.returning(lambda e, slope, pos: {"energy": e, "forces": forces(slope, pos)})


@pytest.mark.parametrize(
    ("make", "example", "law", "options"),
    [
        (forces_are(lambda slope, pos: slope), atoms.molecule, "forces", {}),
        (atoms.returning(lambda e, slope, pos: (e, -0.9 * slope)), atoms.molecule, "forces", {}),
        (forces_are(lambda slope, pos: slope.abs()), atoms.molecule, "rotation", {}),
        (forces_are(lambda slope, pos: pos - slope), atoms.molecule, "translation", {}),
        (atoms.hard_cutoff(), atoms.molecule, "continuity", {}),
        (atoms.hard_cutoff(atoms.Crystal), atoms.crystal, "continuity", {"cutoff": atoms.CUTOFF}),
        (atoms.CellNotStrained, atoms.crystal, "forces", {}),
        (atoms.CellByColumns, atoms.crystal, "periodic", {}),
        (atoms.Crystal, lambda: atoms.crystal(sign=-1), "periodic", {}),
        (lambda: atoms.OwnImages(reach=(1, 1, 0)), atoms.one_cell, "periodic", {}),
        (lambda: atoms.OwnImages(wraps=False), atoms.one_cell, "periodic", {}),
    ],
)
@pytest.mark.usefixtures("named_laws_only")
def test_a_fault_is_shrunk_and_reproduced(make, example, law, options):
    result = checked(make, example, laws=[law], **options)[law]
    assert result.status == "failed"
    assert result.counterexample.graphs[0].num_nodes <= 3
    assert_script_fails(result.counterexample, model=built(make))


@pytest.mark.parametrize(
    ("make", "example", "law"),
    [
        (atoms.StressInGigapascals, atoms.crystal, "forces"),
        (atoms.hard_cutoff(atoms.Crystal), atoms.crystal, "continuity"),
        (atoms.OwnImages, atoms.one_cell, "periodic"),
        (lambda: atoms.OwnImages(pool=torch.mean), atoms.one_cell, "periodic"),
        (atoms.returning(lambda e, slope, pos: {"e": e, "grad": slope}), atoms.molecule, "forces"),
    ],
)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_convention_is_no_fault(make, example, law):
    assert checked(make, example, laws=[law])[law].status == "passed"


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_molecules_shifts_of_zero_do_not_keep_its_list_from_being_rebuilt():
    class Listed(atoms.hard_cutoff()):
        def forward(self, z, pos, edge_index, shifts):
            vectors = pos[edge_index[0]] - pos[edge_index[1]] + shifts
            return self.site_energies(z, vectors, *edge_index)

    def example():
        return atoms.NUMBERS, atoms.chain(), atoms.EDGES, torch.zeros(16, 3)

    report = checked(Listed, example, laws=["continuity"], cutoff=atoms.CUTOFF)
    assert report["continuity"].status == "failed"


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_an_unnamed_slope_is_in_doubt_until_it_is_declared():
    make = atoms.returning(lambda energy, slope, pos: (energy, slope))
    result = checked(make, atoms.molecule, laws=["forces"])["forces"]
    assert result.status == "inconclusive"
    assert "outputs={'output[1]': 'forces'}" in result.reason
    declared = checked(make, atoms.molecule, laws=["forces"], outputs={"output[1]": "forces"})
    assert declared["forces"].status == "failed"


@pytest.mark.parametrize(
    ("model", "options", "found"),
    [
        (atoms.pseudovector, {}, "pseudovectors"),
        (atoms.five_components, {}, "1 of degree 2"),
        (lambda pos, edge_index: atoms.moments(pos, edge_index)[2], {}, "tensors of rank 2"),
        (
            atoms.with_velocities,
            {"example": MOVING},
            "vectors",
        ),
        (
            atoms.backbone,
            {"example": (built(lambda: torch.randn(7, 4, 3)), atoms.EDGES), "positions": "atoms"},
            "points",
        ),
    ],
)
def test_the_report_says_how_each_array_moves(model, options, found):
    report = gnncheck.check(model, laws=MOTIONS, **options)
    assert statuses(report, "passed") == set(MOTIONS)
    assert found in report.binding


@pytest.mark.usefixtures("verdicts_only")
def test_a_declared_output_is_held_to_its_kind():
    report = gnncheck.check(atoms.pseudovector, laws=MOTIONS, outputs={"output": "vector"})
    assert statuses(report, "failed") == {"reflection"}


def test_a_layer_for_point_clouds_only_gets_advice():
    report = gnncheck.check(atoms.through_polar_angles, example=(built(atoms.chain), atoms.EDGES))
    assert report.ok
    assert {advice.law for advice in report.advice} >= {"rotation"}


def test_the_report_shows_a_motion_that_held_though_not_required():
    report = gnncheck.check(atoms.pseudovector)
    assert [each["law"] for each in report.to_dict()["also_held"]] == [*MOTIONS, "continuity"]
    assert report["rotation"].decisive >= 10
    assert "also held: rotation" in str(report)
    assert "Also held" in report.to_html()


@pytest.mark.usefixtures("named_laws_only")
def test_a_gradient_along_an_axis_is_advice():
    class Layer(torch.nn.Linear):
        def forward(self, pos, edge_index):
            return super().forward(atoms.through_polar_angles(pos, edge_index)[:, None])

    example = built(atoms.chain), atoms.EDGES
    report = gnncheck.check(built(lambda: Layer(1, 2)), example=example, laws=["gradients"])
    assert report.ok
    [advice] = report.advice
    assert_script_fails(advice.counterexample, model=built(lambda: Layer(1, 2)))


def test_the_report_says_that_rotation_was_not_tried():
    report = gnncheck.check(lambda x: x.square().sum(1), example=built(atoms.chain))
    assert any("positions='x'" in line for line in report.not_tried)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cutoff": -1}, "positive number"),
        ({"outputs": {"dipole": "vector"}}, "outputs names dipole"),
        ({"outputs": {"energy": "vector"}}, "cannot hold"),
        ({"outputs": {"forces": "arrow"}}, "no kind"),
        ({"inputs": {"pos": "irreps:1x1"}}, "no irreps"),
        ({"inputs": {"velocity": "vector"}}, "inputs names velocity"),
    ],
)
def test_bad_declarations_are_refused(options, said):
    with pytest.raises(gnncheck.InputError, match=said):
        checked(atoms.Potential, atoms.molecule, **options)


@pytest.mark.parametrize("pbc", [(True, True, False), False])
@pytest.mark.usefixtures("verdicts_only")
def test_plain_flags_say_where_a_structure_repeats(pbc):
    def energy(z, pos, cell, pbc):
        repeats = torch.tensor(pbc).expand(3)
        pos = pos - ((pos @ torch.linalg.inv(cell)).floor().detach() * repeats) @ cell
        steps = torch.cartesian_prod(*(torch.arange(-2 * r, 2 * r + 1) for r in repeats.int()))
        squares = (pos[:, None, None] - pos[:, None] + steps.to(cell) @ cell).square().sum(-1)
        return ((1 - squares / 4).relu() ** 4 * z[:, None, None]).sum()

    example = built(lambda: (torch.tensor([1, 6, 8, 1, 1]), 4 * torch.rand(5, 3), 4 * torch.eye(3)))
    report = gnncheck.check(energy, example=(*example, pbc))
    assert report.ok, report
    assert ("periodic" in statuses(report, "passed")) == bool(pbc)
