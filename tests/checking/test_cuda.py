"""Checks on a GPU: a real one if there is one, and otherwise the pretend one."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import gnncheck
from pretend_cuda import pretend_cuda, uses_tf32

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


def test_a_fault_is_found():
    leaky = Net(lambda h: h - h.mean(0))
    report = gnncheck.check(leaky, laws=["batching"], device="cuda", **SMALL)
    assert report["batching"].status == "failed"


def test_unseeded_noise_is_not_rounding():
    noise = torch.Generator().manual_seed(0)
    noisy = Net(lambda h: h + torch.randn(h.shape, generator=noise, device="cpu").to(h))
    report = gnncheck.check(noisy.cuda(), laws=["deterministic"], domain={"max_nodes": 2})
    assert report["deterministic"].status == "failed"


def test_a_kernel_that_only_the_gpu_has_is_no_fault():
    def fused(h):
        if len(h) > 9 and not h.is_cuda:
            raise NotImplementedError("Could not run 'fused' with arguments from the 'CPU' backend")
        return h

    assert gnncheck.check(Net(fused).cuda(), laws=["any_graph"], **SMALL).ok


def test_an_index_out_of_range_never_reaches_the_gpu():
    def second_row(h):
        if h.is_cuda and len(h) < 2:
            pytest.fail("the GPU would now be unusable")
        return h + h.index_select(0, torch.ones(1, dtype=torch.long, device=h.device))

    report = gnncheck.check(Net(second_row).cuda(), laws=["any_graph"], **SMALL)
    assert report["any_graph"].status == "failed"


def test_a_function_is_checked_where_its_model_is():
    net = Net().cuda()
    report = gnncheck.check(lambda x, edge_index: net(x, edge_index), laws=["finite"], **SMALL)
    assert (report.ok, report.device) == (True, "cuda:0")


def test_a_refusal_suggests_the_device():
    with pytest.raises(gnncheck.InputError, match='device="cuda"'):
        gnncheck.check(lambda x, edge_index: x + torch.ones(4, device="cuda"), **SMALL)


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
