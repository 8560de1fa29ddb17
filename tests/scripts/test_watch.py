"""gnncheck watch."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch_geometric.data import Data

from gnncheck.scripts.graph_arguments import has_graph_argument

PRELUDE = """
import logging, os, subprocess, sys, torch
from torch import nn

def graph(n):
    a = torch.arange(n)
    return torch.randn(n, 5), torch.stack([torch.cat([a, a.roll(1)]), torch.cat([a.roll(1), a])])

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(5, 5)

    def forward(self, x, edge_index):
        logging.getLogger("layer")  # It takes a lock, which a stopped script may hold.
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
    assert sys.gettrace() is None, "loading should run at full speed"
    print("starting")
    nap = [sys.executable, "-c", "import time; time.sleep(100)"]
    children = [subprocess.Popen(nap, start_new_session=own) for own in (False, True)]
    print(*(child.pid for child in children), file=open("children", "w"), flush=True)
    torch.save(net.state_dict(), "first.pt")
    net.load_state_dict(torch.load("first.pt"))
    os.chdir(os.path.dirname(os.getcwd()))
    try:
        for n in range(9, 10**6):
            with torch.inference_mode(), torch.autocast("cpu"):
                net.training_step(*graph(n))
    finally:
        open(os.path.join(os.path.dirname(__file__), "unwound"), "w")
"""


@pytest.fixture
def watch(cli):
    def call(body, *options, script=("train.py",)):
        Path("train.py").write_text(PRELUDE + body)
        return cli("watch", "--laws", "batching", *options, "--", *script)

    return call


def test_a_script_is_checked_and_leaves_no_process_behind(watch):
    Path("best.pt").write_text("a week of training")
    done = watch(TRAIN, "--json", "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "took Net and 3 calls" in done.stdout
    assert json.loads(Path("out.json").read_text())["reports"][0]["subject"] == "train.py: Net"
    assert Path("best.pt").read_text() == "a week of training"
    assert "new in the working folder: children, first.pt\n" in done.stderr
    children = [int(pid) for pid in Path("children").read_text().split()]
    _, alive = psutil.wait_procs([p for p in psutil.process_iter() if p.pid in children], timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_fault_in_a_module_fails_with_a_command_that_shows_it_again(watch, cli):
    done = watch(TRAIN, script=("-m", "train", "--leak"))
    assert done.returncode == 1, done.stdout + done.stderr
    [line] = [line for line in done.stdout.splitlines() if "reproduce" in line]
    for made in ("children", "first.pt"):
        Path(made).unlink()
    assert cli(*shlex.split(line)[2:]).returncode == 1


CALLS_ITS_MODEL = "net = Net()\nnet.encode(*graph(9))\n"
IN_ANOTHER_PYTHON = """
with open("tidy.py", "w") as file:
    file.write("import os; os.remove('best.pt')")
subprocess.run([sys.executable, "tidy.py"], env={**os.environ, "PYTHONPATH": "src"})
"""
IN_A_CHILD = """
import multiprocessing
if __name__ == "__main__":
    Net().encode(*graph(9))
    child = multiprocessing.get_context("spawn").Process(target=os.remove, args=["best.pt"])
    child.start()
    child.join()
"""


@pytest.mark.parametrize(
    "body",
    [
        CALLS_ITS_MODEL + "torch.save(net, 'best.pt')",
        CALLS_ITS_MODEL + "logging.basicConfig(filename='best.pt', filemode='w')",
        CALLS_ITS_MODEL + "import concurrent.futures as f\n"
        "f.ThreadPoolExecutor().submit(os.remove, 'best.pt').result()",
        IN_A_CHILD,
        CALLS_ITS_MODEL + IN_ANOTHER_PYTHON,
    ],
    ids=["saves", "holds the lock of logging", "thread", "spawned child", "another Python"],
)
def test_a_script_is_stopped_before_it_harms_a_file_and_its_model_is_checked(watch, body):
    Path("best.pt").write_text("a week of training")
    done = watch(body)
    assert done.returncode == 0, done.stdout + done.stderr
    assert Path("best.pt").read_text() == "a week of training"
    assert "took Net.encode and 1 call" in done.stdout
    assert "best.pt. The script did not make that in this run; --allow-writes" in done.stdout


KEEPS_A_BACKUP = """
import shutil
shutil.rmtree("out_prev")
os.rename("out", "out_prev")
"""


def test_the_last_run_is_made_the_backup_only_with_allow_writes(watch):
    last, older = Path("out/best.pt"), Path("out_prev/best.pt")
    for path, text in ((last, "last"), (older, "older")):
        path.parent.mkdir()
        path.write_text(text)
    done = watch(KEEPS_A_BACKUP + CALLS_ITS_MODEL)
    assert (done.returncode, last.read_text(), older.read_text()) == (2, "last", "older")
    assert "before it went to remove out_prev" in done.stderr
    assert "--allow-writes" in done.stderr
    done = watch(KEEPS_A_BACKUP + CALLS_ITS_MODEL, "--allow-writes")
    assert (done.returncode, last.exists(), older.read_text()) == (0, False, "last")
    assert "older files that changed: out_prev/best.pt" in done.stderr


MAKES_A_CACHE = """
if not os.path.exists("cache/done"):
    os.makedirs("cache", exist_ok=True)
    torch.save(nn.Linear(2, 2).state_dict(), "cache/encoder.pt")
    open("cache/done", "w")
torch.load("cache/encoder.pt")
"""


def test_a_cache_is_left_whole_and_is_never_stamped_while_stale(watch):
    for _ in range(2):
        assert watch(MAKES_A_CACHE + CALLS_ITS_MODEL).returncode == 0
    Path("cache/done").unlink()
    assert watch(MAKES_A_CACHE + CALLS_ITS_MODEL).returncode == 2
    assert not Path("cache/done").exists()


WAITS = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: open("handled", "w"))
try:
    open("loading", "w")
    while not os.path.exists("loaded"):
        time.sleep(0.01)
    torch.save(1, "best.pt")
finally:
    open("unwound", "w")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows kills at once")
@pytest.mark.parametrize(("is_killed", "status"), [(False, 2), (True, 128 + signal.SIGTERM)])
def test_what_a_real_run_saves_meanwhile_is_kept(tmp_path, is_killed, status):
    (tmp_path / "train.py").write_text(PRELUDE + WAITS)
    command = [sys.executable, "-m", "gnncheck", "watch", "--", "train.py"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while process.poll() is None and not (tmp_path / "loading").exists():
            time.sleep(0.01)
        (tmp_path / "best.pt").write_text("epoch 200")
        if is_killed:
            process.terminate()
        else:
            (tmp_path / "loaded").touch()
    assert (process.returncode, (tmp_path / "best.pt").read_text()) == (status, "epoch 200")
    assert not {"handled", "unwound"} & {path.name for path in tmp_path.iterdir()}


WRITES_WHEN_CHECKED = """
class Dumping(Layer):
    def forward(self, x, edge_index):
        if len(x) != 9:
            torch.save(x, "best.pt")
        return super().forward(x, edge_index)
Dumping()(*graph(9))
"""


def test_the_model_cannot_harm_a_file_while_it_is_checked(watch):
    Path("best.pt").write_text("a week of training")
    done = watch(WRITES_WHEN_CHECKED)
    assert (done.returncode, Path("best.pt").read_text()) == (2, "a week of training")
    assert "the model went to overwrite best.pt" in done.stderr


CRASHES = """
class Small(Layer):
    def forward(self, x, edge_index):
        if {condition}:
            raise {error}("too large")
        return super().forward(x, edge_index)
net = Small()
net(*graph(9))
try:
    net(*graph(333))
except {caught}:
    pass
"""
IN_THE_SCRIPT_ONLY = "len(x) == 333 and sys.gettrace()"


@pytest.mark.parametrize(
    ("condition", "error", "caught", "status"),
    [
        ("len(x) == 333", "IndexError", "()", 1),
        (IN_THE_SCRIPT_ONLY, "IndexError", "()", 1),
        (IN_THE_SCRIPT_ONLY, "IndexError", "IndexError", 3),
        ("len(x) == 333", "MemoryError", "()", 3),
    ],
    ids=["crash", "not repeated", "caught and not repeated", "out of memory"],
)
def test_a_crash_on_the_scripts_own_graph_is_no_pass(watch, condition, error, caught, status):
    done = watch(CRASHES.format(condition=condition, error=error, caught=caught))
    assert done.returncode == status, done.stdout + done.stderr
    assert "too large" in done.stdout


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
    done = watch(LOSES_NOTHING)
    assert done.returncode == 0
    assert "older files that changed: shared/log" in done.stderr
    assert log.read_text() == "a line and more"
    assert (other.stat().st_ino, other.stat().st_ctime) == (before.st_ino, before.st_ctime)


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


ONLY_A_LOSS = """
class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.graph = (torch.rand(12, 12) < 0.3).float().to_sparse()
        self.table = nn.Embedding(12, 3)
    def loss(self, users, items):
        h = self.graph @ self.table.weight
        return (h[users] * h[items]).sum()
net = Recommender()
while True:
    net.loss(torch.randint(12, (5,)), torch.randint(12, (5,))).backward()
"""
TRAINS_A_HEAD = """
class Contrast(Net):
    def __init__(self):
        super().__init__()
        self.head, self.spare = nn.Linear(1, 1), nn.Linear(1, 1)
net = Contrast()
optimiser = torch.optim.SGD(net.parameters())
while True:
    views = [net(x, edge_index=edges).sum() for x, edges in map(graph, range(9, 13))]
    net.head(sum(views)[None]).backward()
    optimiser.step()
"""


def test_a_model_that_holds_its_graph_is_found_by_its_loss(watch):
    done = watch(ONLY_A_LOSS, "--laws", "permutation")
    assert "took Recommender.loss" in done.stdout
    assert "renumbered with them: graph, table.weight" in done.stdout


def test_a_head_that_the_script_trains_is_not_called_unused(watch):
    found = watch(TRAINS_A_HEAD, "--laws", "uses_weights").stdout
    assert "never changed an output: spare.weight, spare.bias" in found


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
    assert all(has_graph_argument(arguments, {}) for arguments in graphs)
    assert not any(has_graph_argument(arguments, {}) for arguments in others)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.uint32], ids=str)
def test_indices_may_have_any_integer_dtype(dtype):
    x = torch.zeros(6, 3)
    edges, batch = torch.tensor([[0, 1], [5, 2]]), torch.tensor([0, 0, 0, 1, 1, 1])
    assert has_graph_argument((x, edges.to(dtype)), {})
    assert has_graph_argument((x, batch.to(dtype)), {})
    assert not has_graph_argument((x, torch.arange(6).to(dtype)), {})
