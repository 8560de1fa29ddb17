"""gnncheck watch."""

import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch_geometric.data import Data

from gnncheck.scripts.graph_arguments import holds_graph

PRELUDE = """
import os, subprocess, sys, torch
from torch import nn

def graph(n):
    a = torch.arange(n)
    return torch.randn(n, 5), torch.stack([torch.cat([a, a.roll(1)]), torch.cat([a.roll(1), a])])

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(5, 5)

    def forward(self, x, edge_index):
        h = self.lin(x)
        return h.index_add(0, edge_index[1], h[edge_index[0]])

class Net(nn.Module):
    def __init__(self, leak=False):
        super().__init__()
        self.first, self.second, self.leak = Layer(), Layer(), leak

    def forward(self, x, *, edge_index):
        h = self.first(x, edge_index).tanh()
        return self.second(h - h.mean(0) if self.leak else h, edge_index)

    def encode(self, x, edge_index):
        x = x.tanh()
        return self.second(self.first(x, edge_index), edge_index)

    def training_step(self, x, edge_index):
        return self(x, edge_index=edge_index).sum()
"""
TRAIN = """
if __name__ == "__main__":
    net = Net(leak=sys.argv[1:] == ["--leak"])
    print("starting")
    nap = [sys.executable, "-c", "import time; time.sleep(100)"]
    children = [subprocess.Popen(nap, start_new_session=own) for own in (False, True)]
    print(*(child.pid for child in children), file=open("children", "w"), flush=True)
    torch.save(net.state_dict(), "best.pt")
    net.load_state_dict(torch.load("best.pt"))
    os.chdir(os.path.dirname(os.getcwd()))
    try:
        for n in range(9, 10**6):
            with torch.inference_mode(), torch.autocast("cpu"):
                net.training_step(*graph(n))
    finally:
        open(os.path.join(os.path.dirname(__file__), "best.pt"), "w")
"""


@pytest.fixture
def watch(cli):
    def call(body, *options, script=("train.py",)):
        Path("train.py").write_text(PRELUDE + body)
        return cli("watch", "--laws", "batching", *options, "--", *script)

    return call


def test_a_script_is_checked_and_leaves_nothing_behind(watch):
    Path("best.pt").write_text("a week of training")
    done = watch(TRAIN, "--json", "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "took Net and 3 calls" in done.stdout
    assert json.loads(Path("out.json").read_text())["reports"][0]["subject"] == "train.py: Net"
    assert Path("best.pt").read_text() == "a week of training"
    children = [int(pid) for pid in Path("children").read_text().split()]
    _, alive = psutil.wait_procs([p for p in psutil.process_iter() if p.pid in children], timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_fault_in_a_module_fails_with_a_command_that_shows_it_again(watch, cli):
    done = watch(TRAIN, script=("-m", "train", "--leak"))
    assert done.returncode == 1, done.stdout + done.stderr
    [line] = [line for line in done.stdout.splitlines() if "reproduce" in line]
    assert cli(*shlex.split(line)[2:]).returncode == 1


@pytest.mark.parametrize(
    "saving", ["torch.save(net, 'out')", "open('out', 'wb')", "os.rename('train.py', 'out')"]
)
def test_it_stops_before_the_script_saves(watch, saving):
    done = watch(f"net = Net()\nnet.encode(*graph(9))\n{saving}")
    assert (done.returncode, Path("out").exists()) == (0, False)
    assert "took Net.encode and 1 call" in done.stdout


CLEARS_THE_LAST_RUN = """
import shutil
shutil.rmtree("run")
os.mkdir("run")
log = open("run/log", "w")
os.remove("scores")
open("notes", "w").write("new")
net = Net()
for name in ("best.pt", "first.pt"):
    torch.save({"state": {"model": net.state_dict()}}, "partial")
    os.replace("partial", name)
shutil.copyfile("first.pt", "copy.pt")
with open("last.pt", "wb") as file:
    torch.save(net.state_dict(), file)
net.load_state_dict(torch.load("last.pt"))
torch.save(graph(9), "processed.pt")
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("net.encode(*graph(9))", 0),
        ("os._exit(1)", 2),
    ],
    ids=["stopped", "dies"],
)
def test_what_the_script_overwrites_or_removes_at_its_start_comes_back(watch, ending, status):
    names = ["run/log", "run/ckpt/9.pt", "scores", "notes", "best.pt", "last.pt"]
    Path("run/ckpt").mkdir(parents=True)
    for name in names:
        Path(name).write_text(name)
    done = watch(CLEARS_THE_LAST_RUN + ending, "--no-store")
    assert done.returncode == status, done.stdout + done.stderr
    left = {path.as_posix() for path in Path().rglob("*") if path.is_file()}
    assert left == {*names, "train.py", "processed.pt"}
    assert [Path(name).read_text() for name in names] == names


LOSES_NOTHING = """
import tempfile
tempfile.NamedTemporaryFile(dir="shared").close()
open("shared/log", "a").write(" and more")
try:
    os.replace("missing", "shared/other")
except FileNotFoundError:
    Net().encode(*graph(9))
"""


def test_files_that_the_script_does_not_destroy_are_left_alone(watch):
    log, other = Path("shared/log"), Path("shared/other")
    log.parent.mkdir()
    log.write_text("a line")
    other.write_text("another job's")
    before = other.stat()
    assert watch(LOSES_NOTHING).returncode == 0
    assert log.read_text() == "a line and more"
    assert (other.stat().st_ino, other.stat().st_ctime) == (before.st_ino, before.st_ctime)


LOGS_TO_A_FILE = """
import logging
class Logging(Layer):
    def forward(self, x, edge_index):
        logging.getLogger("layer")
        return super().forward(x, edge_index)
Logging()(*graph(9))
logging.basicConfig(filename="log", force=True)
"""
HAS_AN_ALARM = """
import signal, threading
def interrupt(*_):
    raise TimeoutError
signal.signal(signal.SIGINT, interrupt)
class Alarming(Layer):
    def forward(self, x, edge_index):
        if sys.gettrace() is None:  # It is being checked.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return super().forward(x, edge_index)
net = Alarming()
try:
    while True:
        net(*graph(9))
finally:
    open("out", "w")
"""


def test_it_does_not_hold_the_script_inside_a_lock_that_the_check_needs(watch):
    assert watch(LOGS_TO_A_FILE, "--timeout", "30").returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot signal a thread")
def test_a_signal_does_not_wake_the_script(watch):
    assert (watch(HAS_AN_ALARM).returncode, Path("out").exists()) == (0, False)


def test_another_candidate_can_be_named(watch):
    body = "Net(leak=True).training_step(*graph(9))"
    assert "--model names another: Layer" in watch(body).stdout
    assert watch(body, "--model", "Layer").returncode == 0
    assert "Lair was not called before it ended" in watch(body, "--model", "Lair").stderr


NO_GRAPH = """
net = nn.Linear(4, 4)
optimiser = torch.optim.SGD(net.parameters())
while True:
    net(torch.ones(4, 4)).sum().backward()
    optimiser.step()
"""
HOLDS_ITS_GRAPH = """
from torch_geometric.nn import GCNConv
class Closed(nn.Module):
    def forward(self):
        return GCNConv(5, 5)(*graph(9))
Closed()()
"""
HOLDS_ITS_GRAPH_FOR_OWN_LAYERS = """
class Closed(Net):
    def forward(self, x):
        return self.second(self.first(x, edges), edges)
x, edges = graph(9)
Closed()(x)
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (NO_GRAPH, "no graph model was called before it had taken 100 steps"),
        ("1 / 0", "ZeroDivisionError: division by zero ("),
        ("sys.exit(2)", "it exited with 2"),
        ("Layer()(torch.ones(9, 3), graph(9)[1])", "no graph model gave an answer"),
        ("torch.multiprocessing.spawn(print)", "other processes"),
        (HOLDS_ITS_GRAPH, "Closed is not given its graph"),
        (HOLDS_ITS_GRAPH_FOR_OWN_LAYERS, "Closed is not given its graph"),
    ],
    ids=["no graph", "error", "exit", "model raises", "spawn", "holds its graph", "own layers"],
)
def test_it_says_why_there_is_nothing_to_check(watch, body, message):
    done = watch(body)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_missing_script_is_refused(cli):
    assert "there is no file nope.py" in cli("watch", "--", "python", "nope.py").stderr
    assert "name a script" in cli("watch").stderr


def test_graphs_are_told_from_other_arguments():
    x, ends = torch.randn(6, 3), torch.tensor([0, 1, 5, 2])
    graphs = [(Data(x),), (x, torch.eye(6)), (x, torch.eye(6).to_sparse()), (x, ends, ends + 0)]
    graphs += [({"x": x, "neighbours": torch.randint(6, (6, 2))},)]
    graphs += [(ends.view(2, 2),), (x, torch.tensor([0, 0, 0, 1, 1, 1]))]
    others = [(x,), (torch.eye(6),), (x, torch.arange(6)), (x, x + 1), ("text", 3)]
    others += [(ends,), (x, torch.tensor([0, 1, 1, 0, 1, 0]))]
    others += [(torch.full((4, 9), 500), torch.ones(4, 9, dtype=torch.long))]  # Tokens and a mask.
    assert all(holds_graph(arguments, {}) for arguments in graphs)
    assert not any(holds_graph(arguments, {}) for arguments in others)
