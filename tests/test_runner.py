"""Jobs in processes: here, on a Dask cluster, and under Ctrl-C."""

import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import jobs
from gnncheck import InputError
from gnncheck.processes import has_safe_fork, kill_descendants
from gnncheck.runner import TORCH, Lost, Runner

# Says where it runs, then waits until the test lets it go on.
WAITS = """
import os, pathlib, time
pathlib.Path(f"{os.getpid()}.pid").touch()
while not pathlib.Path("go").exists():
    time.sleep(0.05)

def leaky(x):
    return x + x.mean(0)
"""


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_that_hangs_or_dies_costs_only_itself(tmp_path):
    orders = [("hang", tmp_path / "pid"), ("exit", 3), ("plod", 40), ("echo", "fine")]
    messages = []
    runner = Runner(workers=2, timeout=3, preload=TORCH)
    results = dict(runner.map(jobs.act, orders, lambda *said: messages.append(said)))
    assert results == {
        0: Lost("it hung for 3 s and was stopped", timed_out=True),
        1: Lost("its process exited with status 3"),
        2: 40,
        3: "fine",
    }
    assert messages == [(2, "plodding")] * 40
    eventually(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_without_a_fork_a_process_takes_further_jobs_until_it_is_lost(without_fork, tmp_path):
    orders = [("pid", None), ("pid", None), ("hang", tmp_path / "pid"), ("exit", 3), ("pid", None)]
    first, second, hung, exited, last = dict(
        Runner(timeout=1, reuse=True).map(jobs.act, orders)
    ).values()
    assert first == second != last
    assert (hung.timed_out, exited) == (True, Lost("its process exited with status 3"))
    eventually(lambda: all(map(is_gone, [first, last, int((tmp_path / "pid").read_text())])))


@pytest.mark.parametrize(("visible", "expected"), [("0", "spawn"), ("", "forkserver")])
@pytest.mark.skipif(not has_safe_fork(), reason="every process is spawned here")
def test_no_worker_is_forked_from_a_server_beside_a_gpu(monkeypatch, visible, expected):
    monkeypatch.setattr("gnncheck.processes._GPU_DRIVERS", (__file__,))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert Runner(preload=TORCH).start_method == expected


def test_an_error_in_a_job_is_raised_in_the_parent():
    with pytest.raises(KeyError, match="boom"):
        list(Runner(preload=TORCH).map(jobs.act, [("raise", "boom")]))


def test_each_target_keeps_its_own_timeout(cli, tmp_path):
    slow = "import time\ntime.sleep(1)\ndef hasty(x): return x\ndef patient(x): return x\n"
    (tmp_path / "slow.py").write_text(slow)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.gnncheck.models."slow.py:hasty"]\ntimeout = 0.3\n'
        '[tool.gnncheck.models."slow.py:patient"]\ntimeout = 100\n'
    )
    cli("check", "slow.py:hasty", "slow.py:patient", "--laws", "finite", "--json", "out.json")
    hasty, patient = json.loads(Path("out.json").read_text())["reports"]
    assert "hung for 0.3 s" in hasty["error"]
    assert "raise --timeout" in hasty["error"]
    assert patient["ok"]


def start_check(tmp_path, *options, others=("torch_geometric.nn:GCNConv(4, 3)",)):
    (tmp_path / "waits.py").write_text(WAITS)
    targets = ["waits.py:leaky", *others, "--no-store", "--json", "out.json"]
    command = [sys.executable, "-m", "gnncheck", "check", *targets, *options]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    return process, int(eventually(lambda: next(tmp_path.glob("*.pid"), None)).stem)


@pytest.mark.parametrize("others", [[], ["waits.py:other"]], ids=["one job", "two jobs"])
def test_ctrl_c_leaves_no_process_and_no_file(tmp_path, others):
    process, _ = start_check(tmp_path, others=others)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].endswith("interrupted\n")
    assert process.returncode == 130
    eventually(lambda: all(is_gone(child.pid) for child in family))
    assert not [path for path in tmp_path.iterdir() if path.suffix in (".json", ".part")]


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on the loopback address, started by Dask's own commands."""
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    found = ["--scheduler-file", str(tmp_path / "scheduler")]
    commands = [
        [*dask, "scheduler", "--port", "0"],
        [*dask, "worker", "--nworkers", "2", "--nthreads", "1"],
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    processes = [subprocess.Popen([*command, *local, *found], **quiet) for command in commands]
    eventually(
        lambda: (
            (tmp_path / "scheduler").exists()
            and (tmp_path / "scheduler").read_text().rstrip().endswith("}")
        )
    )
    yield json.loads((tmp_path / "scheduler").read_text())["address"], processes[1].pid
    for process in processes:
        kill_descendants(process.pid)
        process.kill()
        process.wait()


def test_a_cluster_gives_the_same_json_even_when_a_worker_is_killed(cluster, cli, tmp_path):
    address, workers = cluster
    process, job = start_check(tmp_path, "--scheduler", address)
    worker = psutil.Process(job).parent()
    if has_safe_fork():
        worker = worker.parent()  # The fork server stands between them.
    assert worker in psutil.Process(workers).children()
    worker.kill()
    eventually(lambda: is_gone(job))
    (tmp_path / "go").touch()
    process.communicate(timeout=200)
    assert process.returncode == 1
    assert len(list(tmp_path.glob("*.pid"))) == 2
    cli(
        "check",
        "waits.py:leaky",
        "torch_geometric.nn:GCNConv(4, 3)",
        "--no-store",
        "--json",
        "here.json",
    )
    assert Path("out.json").read_text() == Path("here.json").read_text()


def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("gnncheck.runner._CONNECT_SECONDS", 0.3)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot reach the Dask scheduler"):
            list(Runner(scheduler=address).map(abs, [1]))


def test_a_library_that_cannot_load_is_a_clear_error(python, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("raise AttributeError('too new')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = "from gnncheck.runner import Runner; list(Runner(preload=['broken']).map(abs, [1]))"
    said = python("-c", script).stderr
    assert "too new" in said
    assert "importing broken failed" in said.splitlines()[-1]
