"""Each command where there is no fork. `pytest --without-fork` runs all the other tests so."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from gnncheck.loading.settings import Config
from gnncheck.loading.targets import Target
from gnncheck.processes import ending

pytestmark = pytest.mark.usefixtures("without_fork")

MODELS = """
import os, time, torch

def leaky(x, adj):
    return adj @ x - x.mean(0)

def hangs(x, adj):
    time.sleep(300)

class Net(torch.nn.Linear):
    def forward(self, x, adj):
        return adj @ super().forward(x)

if __name__ == "__main__":
    Net(3, 3)(torch.randn(5, 3), 1 - torch.eye(5))
"""


@pytest.fixture(autouse=True)
def models(tmp_path):
    (tmp_path / "m.py").write_text(MODELS)


def test_check_and_replay(cli):
    done = cli("check", "m.py:leaky", "--laws", "batching", "--json", "out.json")
    assert done.returncode == 1, done.stderr
    assert cli("replay", "out.json").returncode == 1


def test_infer_times_the_model_and_not_the_start(cli):
    assert "hung for 0.5 s" in cli("infer", "m.py:hangs", "--timeout", 0.5).stderr


def test_record(cli):
    done = cli("record", "m.py:Net(3, 3)", "net.record")
    assert done.returncode == 0, done.stderr
    assert "recorded m.py:Net" in done.stdout


def test_watch(cli):
    done = cli("watch", "--laws", "permutation", "--", "m.py")
    assert (done.returncode, "took Net" in done.stdout) == (0, True), done.stderr


def test_claims(cli):
    done = cli("claims", "--list", "--workers", 2)
    assert (done.returncode, "gin." in done.stdout) == (0, True), done.stderr


@mock.patch.dict(os.environ)  # Grading sets variables for its children.
def test_assignment(cli):
    assert cli("assignment", "new", "hw").returncode == 0
    done = cli("assignment", "starter", "hw", "starter.py")
    assert "def " in Path("starter.py").read_text("utf-8"), done.stderr


def test_expressivity(cli):
    Path("pair.g6").write_text("EhEG\nEwCW\n")  # A hexagon, and two triangles.
    done = cli("expressivity", "wl", "--pairs", "pair.g6", "--workers", 2, "--json", "out.json")
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("out.json").read_text("utf-8"))


@pytest.mark.parametrize(
    ("text", "source", "name"),
    [
        (r"C:\my work\net.py:Net(4, {'a': 1})", r"C:\my work\net.py", "Net"),
        ("d:/work/net.ipynb:Net", "d:/work/net.ipynb", "Net"),
        (r"\\?\C:\net.py:Net", r"\\?\C:\net.py", "Net"),
        ("C:/work/net.onnx", "C:/work/net.onnx", "net"),
        ("m:Net", "m", "Net"),
    ],
)
def test_the_colon_of_a_drive_belongs_to_the_path(text, source, name):
    target = Target.parse(text)
    assert (target.source, target.name) == (source, name)


def test_a_class_on_a_drive_gets_its_settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.gnncheck.models.Net]\nseed = 7\n")
    assert Config.find(tmp_path).for_target(r"C:\net.py:Net(4)", {})["seed"] == 7


def test_a_crash_on_windows_is_called_one():
    assert ending(3221225477) == "died: error 0xC0000005"
