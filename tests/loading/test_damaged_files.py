"""A file that is cut short, or only stands in for the real one, is refused with that cause."""

from functools import partial

import onnx
import pytest
import safetensors.torch
import torch

from gnncheck import InputError
from gnncheck.loading.checkpoints import load_weights
from gnncheck.loading.settings import read_spec
from gnncheck.loading.targets import load_target
from gnncheck.reference.graphs.graph6 import read_lines
from gnncheck.reports.counterexample import read_counterexamples
from gnncheck.torch_models.exported import as_model
from gnncheck.xyz import read_structures

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"
LAYER = torch.nn.Linear(8, 8)
load_into_layer = partial(load_weights, LAYER)


def load_as_target(path):
    return load_target(f"{path}:Net")


def save_onnx(path):
    row = [1, 8]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, row) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), path)


def save_program(path):
    torch.export.save(torch.export.export(LAYER, (torch.ones(1, 8),)), path)


BINARY = {
    "zip.pt": (partial(torch.save, LAYER.state_dict()), load_into_layer),
    "legacy.pt": (
        partial(torch.save, LAYER.state_dict(), _use_new_zipfile_serialization=False),
        load_into_layer,
    ),
    "w.safetensors": (partial(safetensors.torch.save_file, LAYER.state_dict()), load_into_layer),
    "model.onnx": (save_onnx, as_model),
    "model.pt2": (save_program, as_model),
}
READERS = {
    **{name: read for name, (_, read) in BINARY.items()},
    "data.xyz": read_structures,
    "graphs.g6": partial(read_lines, max_memory=1e9),
    "spec.json": read_spec,
    "found.json": read_counterexamples,
    "net.ipynb": load_as_target,
    "net.py": load_as_target,
}


@pytest.mark.parametrize("name", BINARY)
def test_a_file_that_is_cut_short_is_called_so(name, tmp_path):
    save, read = BINARY[name]
    path = tmp_path / name
    save(path)
    read(path)
    whole = path.read_bytes()
    for size in [*range(10, len(whole) - 8, len(whole) // 23), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="is cut short"):
            read(path)
    path.write_bytes(b"")
    with pytest.raises(InputError, match="is empty"):
        read(path)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("text", "cause"),
    [(POINTER, "Git LFS pointer"), ("<!DOCTYPE html>\n<p>Sign in", "web page")],
    ids=["pointer", "page"],
)
def test_a_placeholder_is_called_so(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        READERS[name](tmp_path / name)


def test_the_weights_beside_an_onnx_file_may_be_a_pointer(tmp_path):
    save_onnx(tmp_path / "model.onnx")
    (tmp_path / "model.onnx.data").write_text(POINTER)
    with pytest.raises(InputError, match=r"onnx\.data is a Git LFS pointer"):
        as_model(tmp_path / "model.onnx")


def test_a_file_of_another_format_is_not_blamed_on_pickling(tmp_path):
    (tmp_path / "w.pt").write_text("epoch,loss\n1,0.5\n")
    with pytest.raises(InputError, match=r"neither torch\.save nor safetensors"):
        load_into_layer(tmp_path / "w.pt")
