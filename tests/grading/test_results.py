import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from coursework import WRONG, script
from gnncheck.runner import Runner

SUPPORT = Path(__file__).parents[1] / "support"
HOSTILE = "=1+1 <img src=x onerror=alert(1)> é.py"
SMALL = "[tasks.gin]\nreference = 'GINLayer'"
HANGS = "def GINLayer(mlp, eps):\n    while True: pass"


def test_names_and_output_stay_text(grade, tmp_path, open_page):
    shouts = "def readout(x, batch, kind): raise ValueError('</pre><script>alert(1)</script>')"
    files = {HOSTILE: script(readout=shouts, gin=WRONG["gin_against"][2]), "b.ipynb": "{"}
    (tmp_path / "a.toml").write_text(SMALL + "\n[tasks.readout]\nreference = 'readout'")
    results = grade(files, "gone.py", "--csv", "marks.csv", "--html", "pages", assignment="a.toml")
    assert "no notebook" in results["b.ipynb"]["gin"]["feedback"]
    assert "does not exist" in results["gone.py"]["gin"]["feedback"]
    with (tmp_path / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["name"], float(row["score"]), row["readout"]) for row in csv.DictReader(file)]
    score = results[HOSTILE]["score"]
    assert score > 0
    assert rows == [(f"'{HOSTILE}", score, "0"), ("b.ipynb", 0, "0"), ("gone.py", 0, "0")]
    first, *others = sorted((tmp_path / "pages").iterdir())
    page = open_page(first)
    assert len(others) == 2
    assert page.inner_text("h1") == f"{HOSTILE}: {score} of 30"
    assert "<script>alert(1)</script>" in page.inner_text("body")
    assert "against the edge" in page.inner_text("body")
    assert page.locator("svg.graph circle.node").count() == 2
    assert page.locator("script, img").count() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lectures"], "at least one submission"),
        (["nothing", "a.py"], "no assignment"),
        (["lectures", "a.py", "--timeout", "0"], "--timeout"),
        (["lectures", "a.py", "--json", "a.py"], "would be overwritten"),
        (["lectures", "a.py", "--json", "o", "--csv", "o"], "same path"),
        (["lectures", "a.py", "--gradebook", "o"], "needs --csv"),
        (["lectures", "a.py", "--overrides", "a.py", "--csv", "a.py"], "would be overwritten"),
        (["lectures", "a.py", "--late-penalty", "0.2"], "write 20% or 0.2%"),
        (["lectures", "a.py", "--late-penalty", "20"], "to tell who is late"),
        (["lectures", "a.py", "b.py", "--gradescope", "o"], "one submission"),
    ],
)
def test_bad_arguments_are_refused(command, tmp_path, arguments, message):
    (tmp_path / "a.py").write_text("k = 1")
    done = command("grade", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.confined
def test_an_interrupted_run_leaves_nothing_behind_and_resumes(grade, tmp_path):
    files = {"a.py": script(), "b.py": script(), "c.py": HANGS}
    for name, text in {**files, "small.toml": SMALL, "torch.py": "open('ran', 'w')"}.items():
        (tmp_path / name).write_text(text)
    program = "from gnncheck.cli import main; main()"
    line = [
        sys.executable,
        "-P",
        "-c",
        program,
        "grade",
        "small.toml",
        *files,
        "--json",
        "marks.json",
    ]
    # Started in the background, the tests would hand down an ignored Ctrl-C.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen([*line, "--timeout", "2"], cwd=tmp_path, preexec_fn=listen) as run:
        resume, written = tmp_path / ".marks.json.resume", tmp_path / "marks.json"
        while len(kept := list(resume.glob("[0-9a-f]*"))) < 3 or not written.exists():
            assert run.poll() is None
            time.sleep(0.05)
        children = run.children(recursive=True)
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130
    assert not [child for child in psutil.wait_procs(children, 2)[1] if child.status() != "zombie"]
    assert not [*tmp_path.rglob("*.part"), *tmp_path.glob("ran")]
    so_far = json.loads((tmp_path / "marks.json").read_text())
    assert not so_far["complete"]
    assert so_far["submissions"][0]["score"] == 20

    for path in kept:  # A mark that is kept shows as such.
        path.write_text(path.read_text().replace("It agrees", "Kept"))
    (tmp_path / "torch.py").unlink()
    edited = {**files, "b.py": script(1), "c.py": ""}
    results = grade(edited, "--timeout", 2, assignment="small.toml")
    assert ["Kept" in result["gin"]["feedback"] for result in results.values()] == [
        True,
        False,
        False,
    ]
    assert list(tmp_path.glob(".*")) == [resume]
    assert len([path for path in resume.rglob("*") if path.is_file()]) == 4  # With the rehearsal's.


def test_two_workers_give_the_same_json_as_one(grade, tmp_path):
    (tmp_path / "small.toml").write_text("[tasks.gat]\nreference = 'GATLayer'")
    files = {f"{name}.py": script(gat=WRONG[name][2]) for name in ("gat_mean", "gat_dropout")}
    one, two = (grade(files, "--workers", n, assignment="small.toml") for n in (1, 2))
    assert list(one.items()) == list(two.items())


@pytest.mark.confined
def test_a_dask_cluster_gives_the_same_marks_and_protections(grade, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "small.toml").write_text(SMALL + "\n[tasks.gat]\nreference = 'GATLayer'")
    spy = f"def GINLayer(mlp, eps): raise ValueError(open({str(tmp_path / 'a.py')!r}).read())"
    (tmp_path / "a.py").write_text(script())
    files = {"b.py": script(gat=WRONG["gat_dropout"][2], gin=spy)}
    here = grade(files, assignment="small.toml")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, dashboard_address="127.0.0.1:0"
    ) as dask:
        # Another command was there first, and has left part of the reference in the worker.
        earlier = Runner(scheduler=dask.scheduler_address, preload=["gnncheck.reference.limits"])
        assert list(earlier.map(abs, [-1])) == [(0, 1)]
        there = grade(files, "--scheduler", dask.scheduler_address, assignment="small.toml")
    assert there == here
    assert all(there["b.py"]["protections"].values())
    assert (
        "PermissionError" in there["b.py"]["gin"]["feedback"]
        or "FileNotFound" in there["b.py"]["gin"]["feedback"]
    )


@pytest.mark.confined
def test_the_gradescope_zip_marks_within_its_memory_even_if_code_hangs(command, tmp_path):
    assert command("assignment", "gradescope", "lectures", "autograder.zip").returncode == 0
    root = tmp_path / "autograder"
    with zipfile.ZipFile(tmp_path / "autograder.zip") as archive:
        archive.extractall(root / "source")
        assert all(
            archive.getinfo(n).external_attr >> 16 & 0o100 for n in ("setup.sh", "run_autograder")
        )
    assert subprocess.run(["bash", "-n", root / "source/setup.sh"]).returncode == 0
    assert "ipython" in (root / "source/requirements.txt").read_text()
    hoards = "def readout(x, batch, kind): return len([torch.ones(10**6) for _ in range(200)])"
    (root / "submission").mkdir()
    (root / "submission/hw.py").write_text(script(gin=HANGS, readout=hoards))
    launcher = root / "run_autograder"
    # Only the wait for the hang is cut short.
    text = (root / "source/run_autograder").read_text()
    launcher.write_text(text.replace("--memory", "--timeout 2 --memory"))
    peak, environment = 0, {**os.environ, "GNNCHECK_PYTHON": sys.executable}
    line = [shutil.which("bash"), launcher]
    if os.getuid() == 0:  # As in a container that lets a namespace be made, and nothing in it.
        line = [sys.executable, SUPPORT / "refusing.py", "landlock_create_ruleset,mount", *line]
    with psutil.Popen(line, cwd=root, env=environment) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                family = [run, *run.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(0.25)
    assert 0 < peak < 768 << 20
    results = json.loads((root / "results/results.json").read_text())
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 70
    failed = {t["name"]: t["output"] for t in results["tests"] if t["status"] == "failed"}
    assert "time limit" in failed["gin"]
    assert "memory" in failed["readout"]
    assert all(results["extra_data"]["protections"].values())


@pytest.mark.parametrize("paths", [["class.zip"], ["gone.py"], ["here.py", "late"]])
def test_a_mistyped_path_gives_no_marks(cli, tmp_path, paths):
    (tmp_path / "here.py").write_text("")
    done = cli("grade", "lectures", *paths, "--csv", "marks.csv")
    assert (done.returncode, done.stderr) == (2, f"error: {paths[-1]} does not exist\n")
    assert not (tmp_path / "marks.csv").exists()
