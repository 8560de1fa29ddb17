"""Labs as teachers have them: several files, data, and libraries beside torch."""

import json
import zipfile
from importlib import metadata

import pytest

from gnncheck.grading import classroom
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.authoring.bundle import gradescope_zip
from gnncheck.grading.authoring.rehearsal import rehearsed
from gnncheck.grading.jobs import practice_file
from gnncheck.grading.records.marks import Mark
from gnncheck.reference.errors import InputError
from gnncheck.runner import Lost
from gnncheck.sandbox.meter import Cost
from gnncheck.sandbox.policy import Policy
from setting import keys_of, marked

CASES = "\ndef numbers(rng):\n    return {'k': int(rng.integers(1, 99))}\n"
READS = "float(open('../data/factor.txt').read())"
LAB = {
    "assignment.toml": """solution = 'solution'
[tasks.one]
defines = 'f'
file = 'part1/models.py'
cases = 'numbers'
data = ['data']
[tasks.two]
defines = 'f'
file = 'part2/models.py'
cases = 'numbers'
""",
    "solution/data/factor.txt": "3",
    "solution/part1/models.py": f"def f(k):\n    return k * {READS}  # SOLUTION\n{CASES}",
    "solution/part1/main.py": "from models import f\nprint(f(1))",
    "solution/part2/models.py": "from utils import STEP\nfrom hidden import numbers\n"
    "def f(k):\n    return k + STEP  # SOLUTION\n",
    "solution/part2/utils.py": "STEP = 5",
    "solution/part2/hidden.py": CASES,
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)


def scores(result):
    return [task["score"] for task in result["tasks"]]


def test_a_lab_of_several_files_is_set_marked_and_overridden(command, grade, tmp_path, monkeypatch):
    write(tmp_path / "hw", LAB)
    done = command("assignment", "starter", "hw", "class/blank")
    assert "left out part2/hidden.py" in done.stdout, done.stderr
    blank = tmp_path / "class/blank"
    starter = {p.relative_to(blank).as_posix(): p.read_text() for p in blank.rglob("*.*")}
    assert starter.keys() == {n.removeprefix("solution/") for n in LAB if "/" in n} - {
        "part2/hidden.py"
    }
    assert starter["part1/models.py"].strip() == "def f(k):\n    return ..."

    spoils = f"def f(k):\n    factor = {READS}\n    open('../data/notes', 'w').write('1')\n"
    right = {"part1/models.py": spoils + "    return factor * k"}
    right["part2/models.py"] = "from utils import *\ndef f(k): return STEP + k\ndef f(k): return 0"
    write(tmp_path / "class/ada/code", starter | right)
    write(tmp_path / "class/bo", {"part1/models.py": "def f(k): return 0", "part2/models.py": ""})
    results = grade({}, "class", "--folders", "class", assignment="hw")
    assert {name: scores(each) for name, each in results.items()} == {
        "ada": [10, 10],
        "blank": [0, 0],
        "bo": [0, 0],
    }
    assert not results["ada"]["one"]["review"]
    assert "An earlier version" in results["ada"]["two"]["review"][0]
    assert "f is not defined in part2/models.py" in results["bo"]["two"]["feedback"]
    assert not (tmp_path / "hw/solution/data/notes").exists()

    # After a finished run, other overrides run nothing, and are not built into what is kept.
    monkeypatch.setattr("gnncheck.runner._Process", None)
    (tmp_path / "o.csv").write_text("name,task,score,comment\nbo,one,4,")
    again = grade({}, "class", "--folders", "class", "--overrides", "o.csv", assignment="hw")
    assert scores(again["bo"]) == [4, 0]
    assert grade({}, "class", "--folders", "class", assignment="hw") == results


@pytest.mark.confined
def test_a_solution_that_fails_in_the_sandbox_stops_the_run(command, tmp_path):
    toml = "solution = 's.py'\n[tasks.f]\ncases = 'numbers'"
    solution = f"def f(k): return k * float(open('factor.txt').read()){CASES}"
    write(tmp_path, {"a.toml": toml, "s.py": solution, "factor.txt": "3", "ada.py": solution})
    done = command("grade", "a.toml", "ada.py", "--csv", "marks.csv")
    assert done.returncode == 2
    assert "the solution gets 0 of 10" in done.stderr
    assert "factor.txt" in done.stderr
    assert "`data`" in done.stderr
    assert not (tmp_path / "marks.csv").exists()


def test_a_lost_worker_gives_no_mark_and_is_tried_again(grade, tmp_path, monkeypatch):
    toml = "solution = 's.py'\n[tasks.f]\ncases = 'numbers'"
    write(tmp_path, {"a.toml": toml, "s.py": f"def f(k): return k{CASES}"})
    run_jobs = classroom.run_jobs

    def losing(call, jobs, runner, on_lost):
        if isinstance(jobs, list):  # The rehearsal.
            return run_jobs(call, jobs, runner, on_lost=on_lost)
        return [(i, on_lost(i, Lost("its process died"))) for i, _ in enumerate(jobs)]

    with monkeypatch.context() as patch:
        patch.setattr(classroom, "run_jobs", losing)
        lost = grade({"ada.py": "def f(k): return k"}, assignment="a.toml")["ada.py"]
    assert lost["score"] is None
    assert "Not marked" in lost["f"]["feedback"]
    assert grade({}, "ada.py", assignment="a.toml")["ada.py"]["score"] == 10


class Costing:
    """A marker under which the solution has full marks at some cost, and the starter ``blank``."""

    def __init__(self, cost, blank=0):
        self.cost, self.blank = cost, blank

    def mark(self, task, files, fixed=None):
        return Mark(task.name, 10 if files else self.blank, 10)


@pytest.mark.parametrize(
    ("cost", "given", "limits"),
    [
        (Cost(0.9, 500), None, (10, 1024)),
        (Cost(1.5, 600), None, (40, 2048)),
        (Cost(3.9, 0), None, (40, 1024)),
        (Cost(12, 0), None, (160, 1024)),
        (Cost(12, 0), 15, (15, 1024)),
    ],
)
def test_limits_follow_the_solution_in_coarse_steps(tmp_path, cost, given, limits):
    task = load_assignment(write(tmp_path, LAB)).with_limits(given, None).tasks[0]
    limited = rehearsed(task, {}, Costing(cost), Policy())
    assert (limited.seconds, limited.megabytes) == limits
    with pytest.raises(InputError, match="starter would earn marks"):
        rehearsed(task, {}, Costing(cost, blank=1), Policy())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("['data']", "['part1']", "would show students the solution"),
        ("['data']", "['../assignment.toml']", "paths within the lab"),
        ("['data']", "['/etc']", "paths within the lab"),
        ("['data']", "['gone.csv']", "does not exist"),
        ("file = 'part1/models.py'", "", "say which is meant"),
        ("part1/models.py", "part3/models.py", "has no file"),
        ("part1/models.py", "part2/models.py", "two tasks define the same name"),
        ("'solution'", "'.'", "a folder of its own"),
    ],
)
def test_a_faulty_lab_is_refused(tmp_path, old, new, message):
    files = LAB | {"assignment.toml": LAB["assignment.toml"].replace(old, new)}
    with pytest.raises(InputError, match=message):
        load_assignment(write(tmp_path, files))


def test_data_may_not_hold_the_class(cli, tmp_path):
    write(tmp_path, LAB | {"solution/data/ada.txt": ""})
    assert "others' work" in cli("grade", ".", "solution/data").stderr


def test_the_gradescope_zip_has_the_lab_and_installs_its_imports(tmp_path):
    imports = {"solution/part1/main.py": "import os, torch, models\ndef g(): import iniconfig"}
    assignment = load_assignment(write(tmp_path, LAB | imports))
    (tmp_path / "a.zip").write_bytes(gradescope_zip(assignment.with_limits(10, 384)))
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert {f"assignment/{name}" for name in LAB} <= set(archive.namelist())
        pinned = [line for line in archive.read("requirements.txt").split() if b"==" in line]
        assert pinned == [f"iniconfig=={metadata.version('iniconfig')}".encode()]
        assert b"--memory 384" in archive.read("run_autograder")


DGL = """
import dgl, dgl.function as fn, scipy.sparse as sp, torch

class Layer(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = torch.nn.Linear(in_channels, out_channels)

    def forward(self, g, h):
        g.ndata["h"] = self.lin(h)
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "out"))
        return g.ndata["out"]

def hops(a, b):
    return a[0] @ a[0], torch.sparse.sum(b, 0)

def edges(n):
    return torch.randint(n, (2, 2 * n))

graphs = [{"g": dgl.graph(tuple(edges(n)), num_nodes=n), "h": torch.randn(n, 3)} for n in (3, 5, 8)]
matrices = [
    {"a": [sp.random(n, n, 0.5, "lil")], "b": torch.randn(n, n).relu().to_sparse()} for n in (3, 5)
]
"""


def test_a_dgl_lab_is_marked_in_the_sandbox_and_can_be_practised(command, grade, tmp_path):
    pytest.importorskip("dgl")
    toml = "solution = 's.py'\ntasks.Layer.cases = 'graphs'\ntasks.hops.cases = 'matrices'"
    write(tmp_path, {"a.toml": toml, "s.py": DGL})
    right = DGL.replace("self.lin", "self.w").replace("a[0] @ a[0]", "(a[0] @ a[0]).todia()")
    wrong = DGL.replace("fn.sum", "fn.max").replace("sum(b, 0)", "sum(b, 1)")
    results = grade({"right.py": right, "wrong.py": wrong}, assignment="a.toml")
    assert scores(results["right.py"]) == [10, 10]
    assert max(scores(results["wrong.py"])) < 10

    (tmp_path / "p.json").write_text(json.dumps(practice_file(load_assignment("a.toml"))))
    for key in keys_of("p.json"):
        assert marked(key, right).score == 10 > marked(key, wrong).score
