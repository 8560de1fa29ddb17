"""Checks on a GPU: a real one if there is one, and otherwise the pretend one."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import gnncheck
from gnncheck.properties.laws.registry import LAWS
from gnncheck.torch_models.cpu_trial import is_about_a_device
from pretend_cuda import pretend_cuda, uses_tf32

pytestmark = pytest.mark.usefixtures("without_unused")
SMALL = {"domain": {"max_nodes": 12}, "features": 4}


@pytest.fixture(autouse=True)
def gpu():
    with nullcontext() if torch.cuda.is_available() else pretend_cuda():
        yield


class Net(nn.Module):
    def __init__(self, after=lambda h: h):
        super().__init__()
        self.lin, self.after = nn.Linear(4, 8), after

    def forward(self, x, edge_index):
        h = self.lin(x)
        return self.after(h.index_add(0, edge_index[1], h[edge_index[0]]))


def test_sums_in_any_order_are_rounding():
    report = gnncheck.check(Net().cuda(), laws=["deterministic"], **SMALL)
    assert (report.ok, report.device) == (True, "cuda:0")


@pytest.mark.usefixtures("named_laws_only")
def test_a_fault_is_found():
    leaky = Net(lambda h: h - h.mean(0))
    report = gnncheck.check(leaky, laws=["batching"], device="cuda", **SMALL)
    assert report["batching"].status == "failed"


@pytest.mark.usefixtures("verdicts_only")
def test_unseeded_noise_is_not_rounding(monkeypatch):
    # Noise also upsets the search of stateless, which every check runs and this test does not need.
    monkeypatch.delitem(LAWS, "stateless")
    noise = torch.Generator().manual_seed(0)
    noisy = Net(lambda h: h + torch.randn(h.shape, generator=noise, device="cpu").to(h))
    report = gnncheck.check(noisy.cuda(), laws=["deterministic"], domain={"max_nodes": 2})
    assert report["deterministic"].status == "failed"


@pytest.mark.usefixtures("named_laws_only")
def test_a_kernel_that_only_the_gpu_has_is_no_fault():
    def fused(h):
        if len(h) > 9 and not h.is_cuda:
            raise NotImplementedError("Could not run 'fused' with arguments from the 'CPU' backend")
        return h

    assert gnncheck.check(Net(fused).cuda(), laws=["any_graph"], **SMALL).ok


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_an_index_out_of_range_never_reaches_the_gpu():
    def second_row(h):
        if h.is_cuda and len(h) < 2:
            pytest.fail("the GPU would now be unusable")
        return h + h.index_select(0, torch.ones(1, dtype=torch.long, device=h.device))

    report = gnncheck.check(Net(second_row).cuda(), laws=["any_graph"], **SMALL)
    assert report["any_graph"].status == "failed"


def test_an_error_in_the_trial_on_the_cpu_names_its_submodule():
    class SecondRow(nn.Module):
        def forward(self, h):
            return h + h[1]

    report = gnncheck.check(Net(SecondRow()).cuda(), laws=["any_graph"], domain={"max_nodes": 3})
    assert report["any_graph"].counterexample.culprit == "after"


def too_high(h):
    return torch.tensor([0, 99], device=h.device)


ASSERTED_ON_A_GPU = {
    "index_select": lambda h: h.index_select(1, too_high(h)),
    "embedding_bag": lambda h: nn.functional.embedding_bag(too_high(h)[None], h),
    "repeat_interleave": lambda h: torch.repeat_interleave(too_high(h), output_size=5),
    "bernoulli": lambda h: torch.bernoulli(h * torch.nan),
    "masked_scatter": lambda h: h.masked_scatter(h == h, h[0, :1]),
    "assert_async": lambda h: torch._assert_async(h.sum() != h.sum()),
}


@pytest.mark.parametrize("name", ASSERTED_ON_A_GPU)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_whatever_fails_on_the_cpu_never_reaches_the_gpu(name):
    def fails_on_one_node(h):
        if len(h) == 1:
            if h.is_cuda:
                pytest.fail("the GPU would now be unusable")
            ASSERTED_ON_A_GPU[name](h)
        return h

    report = gnncheck.check(Net(fails_on_one_node).cuda(), laws=["any_graph"], **SMALL)
    assert report["any_graph"].status == "failed"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (RuntimeError("Expected all tensors to be on the same device"), True),
        (RuntimeError("\"addmm_impl_cpu_\" not implemented for 'Half'"), True),
        (ValueError("x must be a CUDA tensor"), True),
        (RuntimeError("INTERNAL ASSERT FAILED at native/cpu/Index.cpp:12"), False),
        (RuntimeError("It failed in TorchScript.\n  zeros(n, device=d)\nindex 9 is bad"), False),
        (IndexError("index 9 is out of range on the CPU"), False),
    ],
)
def test_which_errors_are_about_a_device(error, expected):
    assert is_about_a_device(error) == expected


@pytest.mark.parametrize(
    "second_node",
    [
        lambda: torch.tensor([1]).to("cuda"),
        lambda: torch.tensor([1]).cuda(),
        lambda: torch.tensor([1], device="cuda"),
    ],
    ids=["to", "cuda", "device"],
)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_model_that_names_its_device_gets_a_trial(second_node):
    def second_row(h):
        if h.is_cuda and len(h) < 2:
            pytest.fail("the GPU would now be unusable")
        return h + h.index_select(0, second_node())

    report = gnncheck.check(Net(second_row).cuda(), laws=["any_graph"], **SMALL)
    assert report["any_graph"].status == "failed"
    assert not any("trial" in note for note in report.notes)


@pytest.mark.usefixtures("named_laws_only")
def test_the_report_says_when_a_model_could_have_no_trial():
    def fused(h):
        assert h.is_cuda
        return h

    report = gnncheck.check(Net(fused).cuda(), laws=["finite"], **SMALL)
    assert report.ok
    assert any("no full trial" in note for note in report.notes)


def test_guesses_that_all_fail_never_reach_the_gpu():
    def always_fails(h):
        if h.is_cuda:
            pytest.fail("the GPU would now be unusable")
        return h.index_select(1, too_high(h))

    with pytest.raises(gnncheck.InputError, match="cannot call Net"):
        gnncheck.check(Net(always_fails).cuda(), **SMALL)


@pytest.mark.usefixtures("named_laws_only")
def test_a_function_is_checked_where_its_model_is():
    net = Net().cuda()
    report = gnncheck.check(lambda x, edge_index: net(x, edge_index), laws=["finite"], **SMALL)
    assert (report.ok, report.device) == (True, "cuda:0")


def test_a_refusal_suggests_the_device():
    with pytest.raises(gnncheck.InputError, match='device="cuda"'):
        gnncheck.check(lambda x, edge_index: x + torch.ones(4, device="cuda"), **SMALL)


@pytest.mark.usefixtures("named_laws_only")
def test_tf32_is_off_while_judging_and_on_again_afterwards(monkeypatch):
    if hasattr(torch.backends, "fp32_precision"):
        monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    else:
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    on_cpu, on_gpu = Net(), Net().cuda()
    on_gpu.load_state_dict(on_cpu.state_dict())
    assert gnncheck.same(on_cpu, on_gpu, **SMALL).ok
    assert uses_tf32()
    assert torch.backends.cudnn.enabled


def test_the_older_switch_for_tf32_is_turned_off_too():
    def model(x, adj):
        assert not torch.backends.cuda.matmul.allow_tf32
        return adj @ x

    torch.set_float32_matmul_precision("medium")
    try:
        assert gnncheck.infer(model).outputs
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        if hasattr(torch.backends, "fp32_precision"):
            torch.backends.cuda.matmul.fp32_precision = "none"
            torch.backends.mkldnn.matmul.fp32_precision = "none"
