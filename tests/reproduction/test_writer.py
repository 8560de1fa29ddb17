"""A script prepares the model as the check did, and is shown only if it fails as it should."""

import gc
import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gnncheck
from checks import Plain, assert_script_fails, built, ring, run_script
from gnncheck.properties.engine.weights import perturb
from gnncheck.properties.laws.symmetry import PERMUTATION


class Gated(Plain):
    """Its fault is behind a weight that starts at zero."""

    def __init__(self, is_faulty=True):
        super().__init__()
        self.is_faulty, self.drop = is_faulty, nn.Dropout()
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, x, edge_index):
        h = self.drop(super().forward(x, edge_index))
        return h + self.gate * (h.cumsum(0) if self.is_faulty else h)


def around(net):
    return lambda x, edge_index: net(x, edge_index)


def ordered():
    return built(lambda: Plain(lambda h, edge_index: h.cumsum(0)))


def counterexample(model, law=PERMUTATION):
    return gnncheck.check(model, laws=[law])[law.name].counterexample


def test_a_module_gets_the_checks_noise_in_plain_torch():
    found = counterexample(built(Gated))
    assert found.weights
    model = built(Gated)
    assert_script_fails(found, model=model)
    expected = built(Gated)
    perturb(expected.parameters(), found.weights)
    assert torch.equal(model.gate, expected.gate)
    run_script(found.reproduction, model=Gated(is_faulty=False))


def test_lazy_layers_are_sized_before_they_get_noise():
    def lazy(is_faulty=True):
        model = Gated(is_faulty)
        model.others = nn.LazyLinear(6)
        return model

    found = counterexample(built(lazy))
    assert_script_fails(found, model=built(lazy))
    run_script(found.reproduction, model=lazy(is_faulty=False))


@pytest.mark.usefixtures("named_laws_only")
def test_the_network_of_a_calculator_gets_the_checks_noise():
    ase = pytest.importorskip("ase")
    from ase.calculators.calculator import Calculator

    class Learnt(Calculator):
        implemented_properties = ("energy",)

        def __init__(self, is_faulty):
            super().__init__()
            self.is_faulty, self.network = is_faulty, nn.Linear(1, 1)
            nn.init.zeros_(self.network.weight)

        def calculate(self, atoms, properties, changes):
            super().calculate(atoms, properties, changes)
            feature = atoms.positions[:, 0] if self.is_faulty else atoms.numbers
            energies = self.network(torch.tensor(feature[:, None]).to(self.network.weight))
            self.results["energy"] = energies.sum().item()

    water = ase.Atoms("OH2", [(0, 0, 0), (0.96, 0, 0), (-0.24, 0.93, 0)])
    report = gnncheck.check(built(lambda: Learnt(True)), data=water, laws=["translation"])
    script = report["translation"].counterexample.reproduction
    with pytest.raises(AssertionError):
        run_script(script, model=built(lambda: Learnt(True)))
    run_script(script, model=Learnt(False))


def test_both_calculators_of_a_comparison_are_wrapped():
    ase = pytest.importorskip("ase")
    from ase.calculators.lj import LennardJones

    water = ase.Atoms("OH2", [(0, 0, 0), (0.96, 0, 0), (-0.24, 0.93, 0)])
    report = gnncheck.same(LennardJones(), LennardJones(sigma=1.1), data=water)
    script = report["same"].counterexample.reproduction
    with pytest.raises(AssertionError):
        run_script(script, model=LennardJones(), other=LennardJones(sigma=1.1))
    run_script(script, model=LennardJones(), other=LennardJones())


@pytest.mark.usefixtures("named_laws_only")
def test_an_exported_program_is_made_callable():
    example = torch.randn(7, 4), ring()
    program = torch.export.export(built(Plain), example)
    script = gnncheck.same(built(Plain), program)["same"].counterexample.reproduction
    assert "other = as_model(other)" in script
    with pytest.raises((AssertionError, RuntimeError)):  # Its sizes are fixed.
        run_script(script, model=built(Plain), other=program)


def test_a_function_around_a_module_gets_the_checks_noise_and_mode():
    script = counterexample(around(built(Gated))).reproduction
    with pytest.raises(AssertionError):
        run_script(script, model=around(built(Gated)))
    run_script(script, model=around(Gated(is_faulty=False)))


def test_a_function_needs_gnncheck_only_if_the_mode_of_its_modules_matters():
    assert_script_fails(counterexample(around(ordered())), model=around(ordered()))

    dropping = Gated()
    dropping.gate.data += 1
    script = counterexample(around(dropping)).reproduction
    run_script(script, model=around(Gated(is_faulty=False)))


def test_dropout_is_off_in_the_script_as_it_was_in_the_check():
    def left_on(h, edge_index):
        return F.scaled_dot_product_attention(h, h, h, dropout_p=0.5)

    found = counterexample(built(lambda: Plain(lambda h, edges: left_on(h, edges).cumsum(0))))
    assert "WithoutDropout()" in found.reproduction
    run_script(found.reproduction, model=Plain(left_on))


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["assert True"], "ran without failing"),
        (["assert misspelt"], "raised an unrelated NameError"),
        (["model.missing", "assert False"], "raised an unrelated AttributeError"),
        (["assert ("], "raised an unrelated SyntaxError"),
    ],
)
@pytest.mark.usefixtures("named_laws_only")
def test_a_script_that_does_not_fail_as_it_should_is_not_shown(lines, reason):
    law = replace(PERMUTATION, name="own", reproduction=lambda failure: lines)
    result = gnncheck.check(ordered(), laws=[law])["own"]
    assert result.status == "failed"
    assert result.counterexample.reproduction == ""
    assert f"no reproduction is shown, since its script {reason}" in str(result)


@pytest.mark.parametrize(
    "write",
    [
        lambda failure: failure.comparison_code(),
        lambda failure: ["torch.testing.assert_close(", "    1.0, 2.0", ")"],
        lambda failure: ["if model is not None:", "    raise ValueError"],
    ],
)
@pytest.mark.usefixtures("named_laws_only")
def test_a_laws_own_lines_may_end_in_any_error(write):
    law = replace(PERMUTATION, name="own", reproduction=write)
    script = counterexample(ordered(), law).reproduction
    with pytest.raises((AssertionError, ValueError)):
        run_script(script, model=ordered())


def law_that_compares(change):
    def check(model, graphs):
        [output] = model(graphs)
        level, values = output["output"]
        return [gnncheck.Comparison(output, {"output": gnncheck.Part(level, change(values))})]

    return gnncheck.Law(name="own", statement="A change does nothing.", check=check)


@pytest.mark.usefixtures("named_laws_only")
def test_a_side_that_the_law_worked_out_is_worked_out_in_the_script():
    law = law_that_compares(lambda values: 2 * values - values.mean(1, keepdims=True))
    script = counterexample(built(Plain), law).reproduction
    with pytest.raises(AssertionError):
        run_script(script, model=built(Plain))
    run_script(script, model=Plain(lambda h, edge_index: h[:, :1].expand(-1, 6)))


@pytest.mark.usefixtures("named_laws_only")
def test_a_side_that_cannot_be_worked_out_is_not_written_as_a_number():
    found = counterexample(built(Plain), law_that_compares(np.square))
    assert found.reproduction == ""
    assert "no weighted sum" in found.notes[-1]


def test_the_trial_leaves_the_model_and_the_process_alone(capsys):
    lines = [
        "import random, numpy",
        "random.seed(1), numpy.random.seed(1), torch.default_generator.manual_seed(1)",
        "torch.set_default_dtype(torch.float64)",
        "model.double().own.weight.data.zero_()",
        "print('noise')",
        "assert False",
    ]
    model = ordered()

    def state():
        generators = random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()
        return generators, torch.get_default_dtype(), model.training, model.own.weight.tolist()

    before = state()
    law = replace(PERMUTATION, name="own", reproduction=lambda failure: lines)
    assert counterexample(model, law).reproduction
    assert state() == before
    assert not capsys.readouterr().out


def test_a_model_that_assert_law_has_read_can_still_be_freed():
    model = built(Plain)
    spec = gnncheck.infer(model)
    rng = np.random.default_rng(0)
    graph = spec.schema.make_input(gnncheck.Graph.from_edges(3, [(0, 1)]), rng)
    gnncheck.assert_law("finite", model, graph)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.usefixtures("named_laws_only")
def test_an_argument_may_be_named_like_a_variable_of_the_script():
    class Distances(nn.Module):
        def __init__(self, floor=0.0):
            super().__init__()
            self.floor, self.scale = floor, nn.Parameter(torch.ones(()))

        def forward(self, x, source, target):
            gaps = self.scale * (x[source] - x[target]).relu()
            return x.index_add(0, target, (gaps.square() + self.floor).sqrt())

    example = torch.arange(15.0).view(5, 3).sin(), *torch.tensor([[0, 1, 2, 4], [1, 2, 3, 1]])
    report = gnncheck.check(Distances(), example=example, laws=["gradients"])
    found = report["gradients"].counterexample
    assert_script_fails(found, model=Distances())
    run_script(found.reproduction, model=Distances(floor=0.1))
