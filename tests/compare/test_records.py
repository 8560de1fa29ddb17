import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import gnncheck
from gnncheck import InputError

FORMAT1 = Path(__file__).parent / "format1"


def summed(x, edge_index):
    return torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.others = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
        nn.init.zeros_(self.own.bias)

    def forward(self, x, edge_index):
        return self.own(x) + self.others(summed(x, edge_index))


class Net(nn.Module):
    def __init__(self, first=Layer, second=Layer):
        super().__init__()
        self.first, self.norm, self.second = first(), nn.BatchNorm1d(3), second()

    def forward(self, x, edge_index):
        return self.second(self.norm(self.first(x, edge_index)).tanh(), edge_index)


class Reordered(Layer):
    def forward(self, x, edge_index):
        return summed(self.others(x), edge_index) + self.own(x)


class Renamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3, 3))
        self.root = nn.Linear(3, 3)

    def forward(self, x, edge_index):
        return summed(x, edge_index) @ self.w + self.root(x)


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.both = nn.Linear(6, 3)

    def forward(self, x, edge_index):
        return self.both(torch.cat([summed(x, edge_index), x], dim=1))


class Halved(Renamed):
    def forward(self, x, edge_index):
        return summed(x, edge_index) @ self.w / 2 + self.root(x)


class BiasTwice(Layer):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + self.own.bias


class Detached(Layer):
    def forward(self, x, edge_index):
        return self.own(x) + self.others(summed(x.detach(), edge_index))


class WrongInTraining(Layer):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) * (2 if self.training else 1)


class NeedsEdges(Layer):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + 0 * edge_index.max()


class Caching(Layer):
    cache = None

    def forward(self, x, edge_index):
        if self.cache is None or len(self.cache) != len(x):
            self.cache = summed(x, edge_index).detach()
        return self.own(x) + self.others(self.cache)


def built(*arguments, seed=0, kind=Net):
    torch.manual_seed(seed)
    return kind(*arguments)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "net.record"
    gnncheck.record(built(), path)
    return path


def test_a_model_with_other_weights_is_given_the_records_and_is_left_alone(saved):
    model = built(seed=1)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    report = gnncheck.same(model, saved)
    assert report.ok
    assert report["same"].decisive > 100
    assert "which are not its own" in str(report)
    assert all(torch.equal(each, before[name]) for name, each in model.state_dict().items())


@pytest.mark.parametrize("layers", [(Reordered, Reordered), (Renamed, Renamed), (Fused, Renamed)])
def test_a_refactor_passes_however_its_weights_lie(saved, layers):
    report = gnncheck.same(built(*layers), str(saved))
    assert report.ok, report
    assert report["same"].decisive > 100


def test_a_fused_weight_may_be_cut_apart(tmp_path):
    gnncheck.record(built(kind=Fused), tmp_path / "fused")
    assert gnncheck.same(built(kind=Layer), tmp_path / "fused")["same"].decisive > 100


def test_a_fault_that_a_zero_bias_hides_is_placed_on_the_smallest_graph(saved):
    found = gnncheck.same(built(Reordered, BiasTwice), saved)["same"].counterexample
    assert [graph.num_nodes for graph in found.graphs] == [1]
    assert found.culprit == "second"
    assert "with noise added to the recorded weights" in found.notes


class OtherActivation(Net):
    def forward(self, x, edge_index):
        return self.second(self.norm(self.first(x, edge_index)).relu(), edge_index)


def test_a_layer_is_not_blamed_for_its_input(saved):
    found = gnncheck.same(built(kind=OtherActivation), saved)["same"].counterexample
    assert found.culprit is None
    assert "the input of second is the first to differ" in found.notes


class RenamedNet(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.a, self.b, self.c = Layer(), nn.BatchNorm1d(3), last()

    def forward(self, x, edge_index):
        return self.c(self.b(self.a(x, edge_index)).tanh(), edge_index)


def test_renamed_weights_are_known_by_their_values_where_the_model_differs(saved):
    assert gnncheck.same(built(Layer, kind=RenamedNet, seed=1), saved).ok
    found = gnncheck.same(built(BiasTwice, kind=RenamedNet), saved)["same"].counterexample
    assert found.culprit == "c"


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Detached, "only gradients differ"),
        (WrongInTraining, "only in training mode"),
        (NeedsEdges, "it raised"),
        (Caching, "cases differ"),
    ],
)
def test_each_kind_of_change_fails(saved, layer, words):
    result = gnncheck.same(built(Layer, layer), saved)["same"]
    assert result.status == "failed"
    assert words in str(result)


def test_a_change_of_variables_is_inconclusive_until_it_is_given(tmp_path):
    gnncheck.record(built(kind=Layer), tmp_path / "layer")
    result = gnncheck.same(built(kind=Halved), tmp_path / "layer")["same"]
    assert result.status == "inconclusive"
    assert "weight_map=" in result.reason

    def weight_map(state):
        root = {"root.weight": state["own.weight"], "root.bias": state["own.bias"]}
        return {"w": 2 * state["others.weight"].T, **root}

    assert gnncheck.same(built(kind=Halved), tmp_path / "layer", weight_map=weight_map).ok


class Pooled(Layer):
    def __init__(self, mixes=False):
        super().__init__()
        self.mixes = mixes

    def forward(self, x, edge_index, batch):
        h = super().forward(x, edge_index)
        sums = h.new_zeros(int(batch.max()) + 1, 3).index_add(0, batch, h)
        return sums / (len(x) if self.mixes else batch.bincount()[:, None])


def test_a_change_that_needs_a_batch_fails(tmp_path):
    gnncheck.record(Pooled(), tmp_path / "pooled")
    assert "only in a batch" in str(gnncheck.same(Pooled(mixes=True), tmp_path / "pooled"))


class Buffered(Layer):
    def __init__(self, eps=0.0):
        super().__init__()
        self.register_buffer("eps", torch.tensor(eps))
        self.register_buffer("drawn", torch.randn(3), persistent=False)

    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + self.eps * x + self.drawn


def test_drawn_buffers_are_recorded_and_those_that_the_code_fixes_are_not(tmp_path):
    gnncheck.record(built(kind=Buffered), tmp_path / "buffers", fresh=Buffered)
    assert gnncheck.same(built(kind=Buffered, seed=1), tmp_path / "buffers").ok
    assert not gnncheck.same(built(0.1, kind=Buffered), tmp_path / "buffers").ok


class Weighted(Layer):
    def __init__(self, power=1):
        super().__init__()
        self.power = power

    def forward(self, x, edge_index, edge_weight=None):
        messages = self.others(x)[edge_index[0]]
        if edge_weight is not None:
            messages = messages * edge_weight[:, None].pow(self.power)
        return self.own(x).index_add(0, edge_index[1], messages)


@pytest.mark.parametrize("power", [2, "raises"])
def test_optional_arguments_are_recorded(tmp_path, power):
    gnncheck.record(Weighted(), tmp_path / "weighted")
    result = gnncheck.same(Weighted(power), tmp_path / "weighted")["same"]
    assert result.counterexample.form == "with edge_weight"


def test_a_plain_function_may_rename_its_arguments(tmp_path):
    gnncheck.record(lambda x, adj: adj @ x + x, tmp_path / "function")
    assert gnncheck.same(lambda h, a: h + a @ h, tmp_path / "function").ok
    assert not gnncheck.same(lambda x, adj: adj @ x + x * 1.001, tmp_path / "function").ok


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda x, adj: adj @ x + torch.randn_like(x), "random"),
        (lambda x, adj: torch.zeros_like(adj @ x), "constant"),
    ],
)
def test_a_record_that_would_show_nothing_is_not_made(tmp_path, model, words):
    with pytest.raises(InputError, match=words):
        gnncheck.record(model, tmp_path / "useless")
    assert not list(tmp_path.iterdir())


def test_the_record_of_another_model_is_refused(saved):
    with pytest.raises(InputError, match="record of another model, Net"):
        gnncheck.same(built(kind=Fused), saved)


def rewritten(saved, path, member, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))


def flipped(content):
    place = len(content) - 1000
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (flipped, "is damaged"),
        (lambda content: pickle.dumps(print), "is no record"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_refused(saved, tmp_path, change, words):
    (tmp_path / "bad").write_bytes(change(saved.read_bytes()))
    with pytest.raises(InputError, match=words):
        gnncheck.same(built(), tmp_path / "bad")


@pytest.mark.parametrize(
    ("member", "change", "words"),
    [
        ("gnncheck-record", lambda content: b"2", "format 2.*upgrade gnncheck"),
        ("arrays.bin", lambda content: content[:100], "damaged"),
        ("record.json", lambda content: content.replace(b'"<f4"', b'"|O"'), "unknown type"),
        ("record.json", lambda text: json.dumps(json.loads(text) | {"cases": []}), "from 1 to"),
        ("record.json", lambda text: json.dumps(json.loads(text) | {"graphs": []}), "incomplete"),
    ],
)
def test_a_record_that_cannot_be_right_is_refused(saved, tmp_path, member, change, words):
    rewritten(saved, tmp_path / "bad", member, change)
    with pytest.raises(InputError, match=words):
        gnncheck.same(built(), tmp_path / "bad")


def test_only_a_record_is_replaced(saved, tmp_path):
    checkpoint = tmp_path / "best.pt"
    torch.save(built().state_dict(), checkpoint)
    before = checkpoint.read_bytes()
    with pytest.raises(InputError, match="is no record, so it stays"):
        gnncheck.record(built(), checkpoint)
    assert checkpoint.read_bytes() == before

    (tmp_path / "cut").write_bytes(saved.read_bytes()[:200])
    gnncheck.record(built(), tmp_path / "cut")
    assert (tmp_path / "cut").read_bytes() == saved.read_bytes()


SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = torch.nn.Linear(3, 2)

    def forward(self, x, adj):
        return self.lin(adj @ x + x)
"""


def test_the_command_line_the_settings_and_pytest_take_a_record(cli, tmp_path, monkeypatch):
    (tmp_path / "kept_net.py").write_text(SOURCE)
    (tmp_path / "changed_net.py").write_text(SOURCE.replace("+ x", "- x"))
    assert "recorded kept_net.py:Net" in cli("record", "kept_net.py:Net", "net.record").stdout
    failed = cli("check", "changed_net.py:Net", "--same", "net.record", "--json", "out.json")
    assert failed.returncode == 1
    assert cli("replay", "out.json").returncode == 1
    assert "there is no record gone" in cli("check", "kept_net.py:Net", "--same", "gone").stderr

    torch.save({"lin.weight": torch.ones(2, 3), "lin.bias": torch.ones(2)}, tmp_path / "other.pt")
    ported = cli("check", "kept_net.py:Net", "--same", "net.record", "--weights", "other.pt")
    assert "differ only in their weights" in ported.stdout

    [case] = gnncheck.parametrize("kept_net.py:Net", same=tmp_path / "net.record").args[1]
    assert case.run().law == "same"

    (tmp_path / "pyproject.toml").write_text(
        '[tool.gnncheck.models."kept_net.py:Net"]\nsame = "net.record"\n'
    )
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    passed = cli("check")
    assert passed.returncode == 0
    assert "same" in passed.stdout


def test_a_record_of_format_1_from_the_oldest_libraries_still_decides():
    from torch_geometric.nn import GCNConv

    report = gnncheck.same(GCNConv(2, 2), FORMAT1 / "gcn.record")
    assert report.ok
    assert report["same"].decisive > 100
    assert not gnncheck.same(GCNConv(2, 2, add_self_loops=False), FORMAT1 / "gcn.record").ok
