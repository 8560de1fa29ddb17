"""A spec is inferred, printed, saved, edited and written by hand."""

import inspect
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCN

import gnncheck
from checks import Plain, built, failures, neighbour_sum, ring, statuses
from gnncheck import Category, Ends, Field, Point, Ref, Scalar, Spec
from models import pointing, reported, styles

EXAMPLES = [(case.name, case.build, case.example) for case in styles.CASES + reported.CASES]
EXAMPLES += [(case.name, lambda case=case: case.right, case.example) for case in pointing.CASES]


@pytest.mark.parametrize(("name", "build", "example"), EXAMPLES, ids=[each[0] for each in EXAMPLES])
def test_a_spec_survives_json_and_print_and_runs_alone(name, build, example):
    model = built(build)
    spec = gnncheck.infer(model, example=built(example))
    saved = Spec.from_dict(json.loads(json.dumps(spec.to_dict(), allow_nan=False)))
    pasted = eval(str(spec), {"gnncheck": gnncheck})
    assert saved == pasted == spec
    for each in (saved, pasted):
        assert gnncheck.infer(model, spec=each) == spec


def test_a_saved_spec_holds_none_of_the_users_features():
    spec = gnncheck.infer(built(Plain), example=(torch.randn(7, 4) + 0.123456, ring()))
    assert spec.examples
    assert "examples" not in spec.to_dict()


def test_the_report_has_the_spec_that_was_used():
    model = built(lambda: GCN(4, 8, 2))
    report = gnncheck.check(model, laws=["batching"])
    assert report.spec == gnncheck.infer(model) == Spec.from_dict(report.to_dict()["spec"])
    again = gnncheck.check(model, laws=["batching"], spec=report.spec)
    assert again.to_dict()["results"] == report.to_dict()["results"]


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.kinds = nn.Embedding(5, 1)

    def forward(self, a, b, c, d):
        lengths = (b[c[0]] - b[c[1]]).norm(dim=1, keepdim=True)
        sites = self.kinds(a) + self.kinds(a)[d].sum(1)
        return {"sites": sites.index_add(0, c[1], lengths)}


BY_HAND = Spec(
    inputs={
        "a": Field("node", Category(5)),
        "b": Field("node", Point(3)),
        "c": Field("edge", Ends(), axes=(1,)),
        "d": Field("node", Ref("node"), shape=(2,)),
    },
    outputs={"sites": Field("node", Scalar())},
)


def test_a_spec_written_by_hand_needs_no_name_and_no_example():
    laws = ["permutation", "batching", "rotation"]
    assert statuses(gnncheck.check(built(Potential), spec=BY_HAND, laws=laws), "passed") == {*laws}
    misread = replace(
        BY_HAND, inputs={**BY_HAND.inputs, "d": Field("node", Category(2), shape=(2,))}
    )
    assert failures(built(Potential), spec=misread, laws=["permutation"]) == {"permutation"}


def test_options_edit_a_given_spec():
    spec = gnncheck.infer(neighbour_sum)
    edited = gnncheck.infer(
        neighbour_sum, spec=replace(spec, outputs={}), features=9, domain={"directed": True}
    )
    assert edited.inputs["h"].shape == edited.outputs["output"].shape == (9,)
    assert edited.domain.directed


def test_a_constant_that_cannot_be_written_down_comes_from_the_example():
    def model(x, edge_index, act):
        return act(neighbour_sum(x, edge_index))

    example = torch.randn(7, 4), ring(), torch.tanh
    saved = Spec.from_dict(gnncheck.infer(model, example=example).to_dict())
    with pytest.raises(gnncheck.InputError, match="value of act: give example="):
        gnncheck.check(model, spec=saved)
    assert gnncheck.check(model, spec=saved, example=example, laws=["permutation"]).ok


@dataclass(frozen=True)
class Shares(gnncheck.Drawn):
    """Rows that sum to one."""

    def source(self, shape):
        return gnncheck.OneOf(
            tuple(map(tuple, np.random.default_rng(0).dirichlet([1] * shape[0], 50).tolist()))
        ).source(shape)


def test_a_kind_from_outside_the_package_is_drawn_and_saved():
    def model(x, edge_index):
        assert torch.allclose(x.sum(1), x.new_ones(()), atol=1e-4)
        return x + neighbour_sum(x, edge_index)

    inputs = {"x": Field("node", Shares(), shape=(3,))}
    report = gnncheck.check(model, inputs=inputs, laws=["permutation", "any_graph"])
    assert report.ok
    assert Spec.from_dict(report.to_dict()["spec"]).inputs["x"].kind == Shares()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda s: {**s, "format": 7}, "format 7"),
        (lambda s: {**s, "inputs": {"a": {"is": "Feild"}}}, "Did you mean Field"),
        (lambda s: {**s, "inputs": {"a": {"is": "Field", "rows": "node"}}}, "kind"),
        (lambda s: {**s, "inputs": {"a": 3}}, "use a Field"),
        (lambda s: {**s, "positional": "two"}, "positional of a Spec"),
        (lambda s: [s], "no spec"),
    ],
)
def test_a_damaged_spec_names_its_fault(change, complaint):
    with pytest.raises(gnncheck.InputError, match=complaint):
        Spec.from_dict(change(BY_HAND.to_dict()))


def test_the_commands_write_and_read_a_spec(cli):
    target = "torch_geometric.nn:GCNConv(4, 8)"
    done = cli("infer", target, "--domain", "directed", "--json", "spec.json")
    assert eval(done.stdout) == Spec.from_dict(json.loads(Path("spec.json").read_text()))
    check = "check", target, "--spec", "spec.json", "--laws", "finite"
    assert cli(*check, "--json", "out.json").returncode == 0
    [report] = json.loads(Path("out.json").read_text())["reports"]
    assert Spec.from_dict(report["spec"]).domain.directed
    Path("spec.json").write_text("{")
    assert "cannot read spec.json" in cli(*check).stderr


@pytest.mark.parametrize("name", ["check", "same", "replay", "infer", "assert_law", "parametrize"])
def test_the_options_are_keyword_arguments_with_types_and_help(name):
    function = getattr(gnncheck, name)
    seed = inspect.signature(function).parameters["seed"]
    assert (seed.kind, seed.annotation) == (seed.KEYWORD_ONLY, int | None)
    assert "seed: The same seed" in function.__doc__


def test_sorting_the_keys_of_a_saved_spec_keeps_the_order_of_arguments():
    inputs = {"x": Field("node", Point(3)), "edges": Field("edge", Ends())}
    spec = Spec(inputs=inputs, positional=2)
    stored = json.dumps(spec.to_dict(), sort_keys=True)
    assert list(Spec.from_dict(json.loads(stored)).inputs) == ["x", "edges"]
