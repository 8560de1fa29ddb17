"""--weights on checkpoints as training saves them."""

import argparse
import collections
import os
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch_geometric.nn import GCN

from gnncheck import InputError
from gnncheck.loading.checkpoints import load_weights
from gnncheck.loading.targets import load_with_code

TARGET = "torch_geometric.nn:GCN(4, 8, 2)"


class Config(dict):
    pass


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def filled(value):
    return {key: torch.full_like(each, value) for key, each in GCN(4, 8, 2).state_dict().items()}


def values_of(model):
    return torch.cat([weight.flatten() for weight in model.parameters()]).unique().tolist()


def values_in_check_and_reproduction(path):
    built, scope = load_with_code(TARGET, weights=path), {"torch": torch}
    exec(built.code, scope)
    return values_of(built.model), values_of(scope["model"])


PLAIN = {
    "bare": lambda s: s,
    "DataParallel": lambda s: under("module.", s),
    "compiled": lambda s: under("module._orig_mod.", s),
    "compiled inside": lambda s: {key.replace("0.", "0._orig_mod."): s[key] for key in s},
    "Lightning": lambda s: {"state_dict": {**under("model.", s), "loss.weight": torch.ones(2)}},
    "in a list": lambda s: [{"step": torch.ones(1)}, {"nets": {"gnn": s}}],
}


@pytest.mark.parametrize("layout", PLAIN)
def test_the_state_dict_is_found_and_the_reproduction_loads_it_too(layout, tmp_path):
    torch.save(PLAIN[layout](filled(7)), tmp_path / "w.pt")
    built, scope = load_with_code(TARGET, weights=tmp_path / "w.pt"), {"torch": torch}
    exec(built.code, scope)
    assert (values_of(built.model), values_of(scope["model"]), built.notes) == ([7], [7], [])


@pytest.mark.parametrize(
    "how", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}], ids=str
)
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_other_objects_are_skipped_and_never_run(how, tmp_path):
    others = [argparse.Namespace(lr=0.1), np.float64(0.9), np.ones(3), Config(a=1), Path("data")]
    others += [collections.defaultdict(list, a=[1]), {1, 2}, Payload(tmp_path / "ran")]
    torch.save({"others": others, "model": filled(7)}, tmp_path / "w.pt", **how)
    assert values_in_check_and_reproduction(tmp_path / "w.pt") == ([7], [7])
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_from_a_gpu_is_read_on_the_cpu(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(torch.serialization, "location_tag", lambda storage: "cuda:99")
        torch.save(filled(7), tmp_path / "w.pt")
    assert values_in_check_and_reproduction(tmp_path / "w.pt") == ([7], [7])


@pytest.mark.parametrize("prefix", ["", "module."])
def test_safetensors_store_a_tied_weight_once(prefix, tmp_path):
    def tied():
        layer = torch.nn.Linear(2, 2)
        return torch.nn.Sequential(layer, layer)

    saved, checked, reproduced = tied(), tied(), tied()
    holder = torch.nn.ModuleDict({"module": saved}) if prefix else saved
    safetensors.torch.save_model(holder, str(tmp_path / "w.safetensors"))
    code = load_weights(checked, tmp_path / "w.safetensors").code
    reproduced.load_state_dict(eval(code, {"torch": torch}))
    assert values_of(checked) == values_of(reproduced) == values_of(saved)

    untied = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    with pytest.raises(InputError, match="Missing key"):
        load_weights(untied, tmp_path / "w.safetensors")


def test_a_choice_between_states_is_told_and_can_be_made(cli):
    torch.save({"ema": filled(1), "model": filled(2)}, "w.pt")
    done = cli("check", TARGET, "--weights", "w.pt", "--laws", "finite")
    assert "under 'ema'" in done.stdout
    assert "--weights w.pt:model" in done.stdout
    built = load_with_code(TARGET, weights="w.pt:model")
    assert (values_of(built.model), built.notes) == ([2], [])
    with pytest.raises(InputError, match="ema, model"):
        load_with_code(TARGET, weights="w.pt:best")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda: GCN(4, 8, 2), "not a plain state dict"),
        (lambda: under("module.", GCN(4, 8, 3).state_dict()), "Unexpected key"),
        (lambda: {"model": GCN(4, 9, 2).state_dict()}, "size mismatch"),
        (lambda: {"model": GCN(4, 8, 1).state_dict()}, "Missing key"),
    ],
)
def test_what_does_not_fit_is_refused(saved, message, tmp_path):
    torch.save(saved(), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load_with_code(TARGET, weights=tmp_path / "w.pt")


def test_a_tar_archive_is_not_loaded(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "storages").write_bytes(pickle.dumps(Touch(), protocol=2))
    with tarfile.open(tmp_path / "w.pt", "w") as archive:
        archive.add(tmp_path / "storages", "storages")
    with pytest.raises(InputError, match="not a plain state dict"):
        load_with_code(TARGET, weights=tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_archive_is_not_loaded(tmp_path, monkeypatch):
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), tmp_path / "w.pt")
    monkeypatch.setattr(torch.jit, "load", lambda *_, **__: pytest.fail("it was loaded"))
    with pytest.raises(InputError, match="not a plain state dict"):
        load_with_code(TARGET, weights=tmp_path / "w.pt")
