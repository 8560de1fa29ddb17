"""A check leaves the process as it found it, and other threads to their work."""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gnncheck
from gnncheck.inference.binding import bind
from gnncheck.properties.engine.devices import CPU, one_thread, quietly
from gnncheck.torch_models.counting import count_work
from gnncheck.torch_models.default_dtype import float64_in_the_process, float64_in_this_thread

DEGREE = torch.tensor([1, 3, 7])


@pytest.fixture
def elsewhere():
    """Calls a function on another thread, which lives for the whole test."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda function: pool.submit(function).result()


def total(x, edge_index):
    return torch.zeros(x.shape).index_add(0, edge_index[1], x[edge_index[0]])


@pytest.mark.parametrize("scale", [lambda: 1, lambda: DEGREE.float()[0]], ids=["plain", "cast"])
def test_other_threads_keep_their_default_dtype(elsewhere, scale):
    here, there = set(), set()

    class Net(torch.nn.Module):
        def forward(self, x, edge_index):
            here.add(torch.zeros(1).dtype)
            there.update(elsewhere(lambda: [torch.zeros(1).dtype, torch.get_default_dtype()]))
            return total(x, edge_index) * scale()

    assert gnncheck.check(Net(), features=4, laws=["permutation"], domain={"max_nodes": 3}).ok
    assert here == {torch.float32, torch.float64}
    assert there == {torch.float32}


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2),
        lambda: torch.zeros(2, dtype=torch.float32),
        lambda: torch.zeros(2, dtype=torch.get_default_dtype()),
        lambda: torch.full((2,), 0.1),
        lambda: torch.arange(3),
        lambda: torch.linspace(0, 0.1, 4),
        lambda: torch.tensor([0.1]),
        lambda: torch.as_tensor(np.ones(2, np.float32)),
        lambda: torch.randn(3),
        lambda: torch.normal(0.0, 1.0, (3,)),
        lambda: torch.sparse_coo_tensor(DEGREE[None], [0.1, 0.2, 0.3]).to_dense(),
        lambda: torch.where(DEGREE > 1, 0.1, 0.2),
        lambda: torch.where(DEGREE > 1, DEGREE, 0.2),
        lambda: 1 / DEGREE,
        lambda: DEGREE.pow(-0.5),
        lambda: DEGREE.log(),
        lambda: (DEGREE > 1) * 0.1,
        lambda: DEGREE.float() / 3,
    ],
)
def test_the_default_of_one_thread_gives_what_the_real_one_does(make):
    with quietly(0, CPU), float64_in_the_process():
        expected = make()
    with quietly(0, CPU), float64_in_this_thread():
        found = make()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_code_that_no_mode_reaches_still_runs_in_float64(elsewhere):
    source = "def third(x):\n    return x * (torch.ones(x.size()) / 3)\n"
    script = torch.jit.CompilationUnit(source)
    seen = set()

    class Net(torch.nn.Module):
        def forward(self, x, edge_index):
            seen.add(script.third(torch.ones(1, dtype=torch.long)).dtype)
            return script.third(total(x, edge_index))

    model = bind(Net(), {"features": 4})
    seen.clear()
    model([model.traits.probe])
    assert seen == {torch.float64}


def test_other_threads_are_still_heard(elsewhere, capsys):
    def speak(words):
        print(words)
        warnings.warn(words, stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        with quietly(0, CPU):
            speak("the model")
            elsewhere(lambda: speak("the loader"))
        assert warnings.filters == filters
    assert capsys.readouterr().out == "the loader\n"
    assert [str(each.message) for each in caught] == ["the loader"]


def test_a_thread_that_starts_work_during_a_check_gets_all_cores(elsewhere):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with one_thread():
            assert (torch.get_num_threads(), elsewhere(torch.get_num_threads)) == (1, 2)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_what_a_model_sets_is_undone():
    def settings():
        return torch.get_num_threads(), torch.get_float32_matmul_precision()

    before = settings()
    with quietly(0, CPU):
        torch.set_num_threads(before[0] + 1)
        torch.set_float32_matmul_precision("medium")
    assert settings() == before


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="it needs torch 2.9")
def test_each_switch_of_precision_keeps_its_own_value():
    backends = torch.backends
    with quietly(0, CPU):  # It also undoes what this test sets.
        backends.mkldnn.matmul.fp32_precision = "none"
        backends.cuda.matmul.allow_tf32 = True
        backends.fp32_precision = "tf32"
        with quietly(0, CPU):
            assert not backends.cuda.matmul.allow_tf32
        assert backends.cuda.matmul.allow_tf32
        backends.fp32_precision = "none"
        assert backends.mkldnn.matmul.fp32_precision == "none"


def test_a_tracer_sees_each_call_return_while_work_is_counted():
    """coverage.py keeps a stack of frames, and loses its place otherwise."""
    open_frames, mismatched = [], []

    def tracer(frame, event, argument):
        if event == "call":
            open_frames.append(frame)
        elif event == "return" and open_frames.pop() is not frame:
            mismatched.append(frame)
        return tracer

    def count_under_the_tracer():
        sys.settrace(tracer)
        count_work(lambda: DEGREE + 1, nodes=3, limit=1e9)
        open_frames.append(sys.gettrace())
        sys.settrace(None)

    # On its own thread, so that a tracer of this test run stays in place.
    thread = threading.Thread(target=count_under_the_tracer)
    thread.start()
    thread.join()
    assert (open_frames, mismatched) == ([tracer], [])
