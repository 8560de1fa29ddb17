"""Compiled and exported models."""

import copy

import pytest
import torch
from torch.export import Dim
from torch_geometric.nn import GraphSAGE

import gnncheck

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("without_unused")]
EXAMPLE = torch.ones(10, 4), torch.arange(48).reshape(2, 24) % 10
ANY_SIZE = {0: Dim("nodes")}, {1: Dim("edges")}


@pytest.fixture
def model():
    torch.manual_seed(0)
    torch.compiler.reset()
    return GraphSAGE(4, 8, 1).eval()


class Backend:
    """Counts its compilations, and scales what it computes."""

    def __init__(self, factor=1.0):
        self.factor, self.count = factor, 0

    def __call__(self, graph, inputs):
        self.count += 1
        return lambda *arguments: [each * self.factor for each in graph(*arguments)]


def as_module(model, backend):
    return torch.compile(model, backend=backend)


def in_place(model, backend):
    model = copy.deepcopy(model)
    model.compile(backend=backend)
    return model


def as_function(model, backend):
    return torch.compile(lambda x, edge_index: model(x, edge_index), backend=backend)


@pytest.mark.parametrize("compiled", [as_module, in_place, as_function])
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_same_runs_the_compiled_code_and_compiles_it_a_few_times(model, compiled):
    backend = Backend()
    copied = compiled(model, backend)
    assert gnncheck.same(model, copied).ok
    assert 0 < backend.count <= (5 if torch.__version__ >= "2.5" else 25)
    with torch.no_grad():
        torch.testing.assert_close(copied(*EXAMPLE), model(*EXAMPLE))
    wrong = compiled(model, Backend(1.1))
    assert gnncheck.same(model, wrong, profile="quick")["same"].status == "failed"


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_copy_that_compiles_for_each_size_is_not_passed_uncompiled(model):
    static = torch.compile(lambda x, adj: adj @ x, backend="eager", dynamic=False)
    result = gnncheck.same(lambda x, adj: adj @ x, static)["same"]
    assert (result.status, "dynamic=True" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize("compiled", [as_module, in_place, as_function])
@pytest.mark.usefixtures("named_laws_only")
def test_check_compiles_nothing_and_says_so(model, compiled):
    backend = Backend()
    report = gnncheck.check(compiled(model, backend), laws=["gradients"])
    assert (report.ok, backend.count) == (True, 0)
    assert any("the compiled code" in line for line in report.not_tried)


@pytest.mark.usefixtures("verdicts_only")
def test_an_exported_program_agrees_unless_its_sizes_are_fixed(model):
    program = torch.export.export(model, EXAMPLE, dynamic_shapes=ANY_SIZE)
    # The programs of older versions refuse sizes below 2.
    domain = {"min_nodes": 2, "min_degree": 1} if torch.__version__ < "2.5" else {}
    assert gnncheck.same(model, program, domain=domain).ok
    assert gnncheck.check(program.module(), laws=["permutation", "gradients"], domain=domain).ok
    assert gnncheck.same(GraphSAGE(4, 8, 1), program)["same"].status == "failed"
    assert gnncheck.same(model, torch.export.export(model, EXAMPLE))["same"].status == "failed"


@pytest.mark.usefixtures("named_laws_only")
def test_a_trace_with_the_number_of_nodes_built_in_fails():
    def mean_of_neighbours(x, adj):
        return adj @ x / len(x)

    traced = torch.jit.trace(mean_of_neighbours, (torch.ones(5, 4), torch.ones(5, 5)))
    assert gnncheck.same(mean_of_neighbours, traced)["same"].status == "failed"


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_onnx_agrees_unless_its_sizes_are_fixed(model, cli):
    pytest.importorskip("onnxruntime")
    options = {"input_names": ["x", "edge_index"]}
    if torch.__version__ >= "2.5":
        options["dynamo"] = False
    any_size = {"x": [0], "edge_index": [1]}
    torch.onnx.export(model, EXAMPLE, "net.onnx", dynamic_axes=any_size, **options)
    torch.onnx.export(model, EXAMPLE, "fixed.onnx", **options)
    assert gnncheck.same(model, "net.onnx").ok
    assert gnncheck.same(model, "fixed.onnx")["same"].status == "failed"
    renamed = options | {"input_names": ["a", "b"], "dynamic_axes": {"a": [0], "b": [1]}}
    torch.onnx.export(model, EXAMPLE, "renamed.onnx", **renamed)
    assert gnncheck.same(model, "renamed.onnx").ok
    assert cli("check", "net.onnx", "--laws", "permutation").returncode == 0
    assert cli("check", "net.onnx", "--same", "fixed.onnx").returncode == 1


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "net.pt2").write_text("text")
    with pytest.raises(gnncheck.InputError, match="cannot read"):
        gnncheck.check(tmp_path / "net.pt2")
    with pytest.raises(gnncheck.InputError, match="there is no file"):
        gnncheck.check("missing.onnx")
