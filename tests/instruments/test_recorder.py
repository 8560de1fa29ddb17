"""The recorder of data flow, and the listeners that build on it."""

import gc
import inspect
import weakref
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_geometric import EdgeIndex

from gnncheck.instruments.entries import EntryOrigins
from gnncheck.instruments.history import History
from gnncheck.instruments.locations import enter
from gnncheck.instruments.recorder import ASSEMBLE, OUTSIDE, Recorder
from gnncheck.instruments.submodules import SubmoduleVisits
from gnncheck.torch_models.edge_use import EdgeWatcher


def sources_of(compute):
    a, b = torch.ones(3, 2), torch.ones(3, 2)
    with Recorder(lambda operation: None) as recorder:
        recorder.mark(a, "a")
        recorder.mark(b, "b")
        return set(recorder.value_of(compute(a, b)).sources)


def written_by_row(a, b):
    out = torch.zeros(3, 2)
    out[0] = a[0]
    return out


def other_column(a, b):
    first, second = a.clone().unbind(1)
    first += b[:, 0]
    return second


def earlier_view(a, b):
    flat = a.view(-1)
    a[1] += b[1]
    return flat


def overwritten(a, b):
    row = a[0]
    row.copy_(b[0])
    return row


def written_through_data(a, b):
    a.data.add_(b)
    return a


def written_as_out(a, b):
    torch.neg(b, out=a)
    return a


@pytest.mark.parametrize(
    ("compute", "sources"),
    [
        (lambda a, b: (a + b).T[0], {"a", "b"}),
        (lambda a, b: torch.zeros_like(a) + b.new_ones(1), set()),
        (lambda a, b: a.to_sparse().t() @ b, {"a", "b"}),
        (lambda a, b: a.unsqueeze_(0), {"a"}),
        (written_by_row, {"a"}),
        (other_column, {"a"}),
        (earlier_view, {"a", "b"}),
        (overwritten, {"b"}),
        (written_through_data, {"a", "b"}),
        (written_as_out, {"b"}),
    ],
)
def test_a_tensor_has_the_sources_of_what_it_holds(compute, sources):
    assert sources_of(compute) == sources


def test_a_tensor_made_before_is_from_outside():
    weight = torch.ones(2, 2)
    assert sources_of(lambda a, b: a @ weight) == {"a", OUTSIDE}


def test_it_sees_into_a_subclass_that_wraps_a_tensor():
    edges = torch.tensor([[0, 1], [1, 0]])
    with Recorder(lambda operation: None) as recorder:
        recorder.mark(edges, "edges")
        assert recorder.value_of(EdgeIndex(edges)[0]).sources == {"edges"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_operations_are_kernels_in_any_grad_mode(mode):
    seen, layer, x = [], nn.Linear(2, 2), torch.ones(3, 2)
    with mode(), Recorder(seen.append):
        layer(x)
    assert [(each.name, each.within) for each in seen] == [
        ("t", functional.linear),
        ("addmm", functional.linear),
    ]


def test_a_function_can_be_shown_whole_and_exits_always_are():
    seen, labels = [], torch.arange(3)
    with Recorder(seen.append, whole=[functional.one_hot]):
        functional.one_hot(labels).tolist()
    assert [each.name for each in seen] == ["one_hot", "tolist"]


def test_writes_through_views_are_assembled_in_order():
    seen, out = [], torch.zeros(2, 2)
    with Recorder(seen.append):
        out[0] = 1.0
        out[1] = 2.0
        out.sum()
    last_assembly = [each for each in seen if each.name == ASSEMBLE][-1]
    assert [value.region.offset for _, value in last_assembly.inputs] == [0, 8]


def test_it_keeps_no_tensor_or_value_alive():
    with Recorder(lambda operation: None) as recorder:
        weight = torch.ones(2)
        step = weight * 2
        gone = weakref.ref(step), weakref.ref(recorder.value_of(weight))
        weight.add_(step)
        del step
        gc.collect()
        assert [each() for each in gone] == [None, None]


class Faulty(nn.Module):
    def forward(self, x):
        harmless = (x / 0).nan_to_num(0, 0, 0)
        out = torch.zeros(2, 2)
        out[0] = (-x).log()
        out[1] = harmless
        return out.tanh()


def test_history_walks_back_to_the_line_that_made_a_wrong_result():
    model, x = nn.Sequential(Faulty()), torch.tensor([0.0, 1.0])
    with History(model) as history:
        result = enter(model, x)
    last = history.makers([result])
    step = history.first_wrong(last, lambda key: bool(history.steps[key].tensor.isnan().any()))
    line = inspect.getsourcelines(Faulty.forward)[1] + 3
    assert (step.name, step.location.module) == ("log", "0")
    assert step.location.source.endswith(f"test_recorder.py:{line}")


def test_history_names_a_step_alike_in_two_calls_and_skips_what_is_outside_the_model():
    model, keys = Faulty(), []
    for value in (1.0, 2.0):
        with History(model) as history:
            enter(model, torch.full((2,), value))
        keys.append(list(history.steps))
    assert keys[0] == keys[1]
    assert "full" not in {step.name for step in history.steps.values()}


def test_entries_are_followed_through_moves_and_shifts():
    entries, edges = EntryOrigins(), torch.tensor([[5, 6, 7], [8, 9, 5]])
    with Recorder(entries.follow) as recorder:
        with recorder.paused():
            entries.number(recorder.mark(edges, "edges"), edges.shape)
        targets = torch.cat([edges[1].flip(0), torch.arange(2)])
        moved, shifted = (entries.of(recorder.value_of(each)) for each in (targets, targets + 1))
    assert moved.numbers.tolist() == shifted.numbers.tolist() == [5, 4, 3, -1, -1]
    assert (moved.shifted, shifted.shifted) == (False, True)


def test_tensors_that_only_take_results_are_no_sources():
    def sorted_into_b(a, b):
        return torch.sort(a, out=(b, torch.zeros(3, 2, dtype=torch.long))).values

    assert sources_of(sorted_into_b) == {"a"}


def test_entries_follow_a_view_that_only_the_tensors_own_strides_allow():
    entries, edges = EntryOrigins(), torch.arange(8).view(4, 2).T
    with Recorder(entries.follow) as recorder:
        entries.number(recorder.mark(edges, "edges"), edges.shape)
        flat = edges.expand(3, 2, 4).transpose(1, 2).view(3, 8)
    numbers = entries.of(recorder.value_of(flat)).numbers
    assert torch.equal(edges.flatten()[numbers], flat)


def test_a_submodule_that_catches_an_error_finishes_under_its_own_name():
    class Forgiving(nn.Sequential):
        def forward(self, x):
            with suppress(RuntimeError):
                return super().forward(x)
            return x

    model, visits = nn.Sequential(Forgiving(nn.Linear(5, 5))), SubmoduleVisits()
    with visits.following(model):
        model(torch.ones(2))
    assert [visit.name for visit in visits.finished] == ["0"]
    assert not visits.running


def test_a_tensor_whose_memory_a_submodule_freed_is_not_copied():
    class Reversible(nn.Module):
        def forward(self, x):
            doubled = 2 * x
            x.untyped_storage().resize_(0)
            return doubled, x

    model, visits = nn.Sequential(Reversible()), SubmoduleVisits()
    with visits.following(model):
        model(torch.ones(3))
    [visit] = visits.finished
    assert [tensor.tolist() for tensor in visit.inputs] == [[1, 1, 1]]
    assert [tensor.tolist() for tensor in visit.outputs] == [[2, 2, 2]]


@pytest.mark.parametrize(("factor", "is_off"), [(1j, False), (torch.tensor(1j), False), (0j, True)])
def test_edges_are_followed_past_a_complex_factor(factor, is_off):
    watcher, x, edges = EdgeWatcher(), torch.ones(3, 2), torch.tensor([[0, 1], [1, 2]])
    watcher.follow([edges], [x])
    with watcher.recorder:
        enter(lambda: x[edges[0]] * factor)
    assert watcher.use.is_switched_off == is_off


def test_a_sparse_matrix_of_two_nodes_is_no_edge_list():
    watcher, x, adj = EdgeWatcher(), torch.ones(2, 3), torch.tensor([[0, 1], [1, 0]]).to_sparse()
    watcher.follow([adj], [x])
    with watcher.recorder:
        adj.float() @ x
    assert watcher.use.meets_features
