"""Which of a submission's definitions is marked, and how its files find one another."""

import ast
import sys

import pytest
import torch

from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.running.programs import Program
from gnncheck.grading.running.versions import Wanted, files_to_search, versions_to_mark
from gnncheck.properties.engine.seeding import seeded


def program_of(files, tmp_path):
    return Program({name: [text] for name, text in files.items()}, tmp_path)


@pytest.mark.parametrize(
    ("main", "others"),
    [
        ("from utils import k", {"p1/utils.py": "k = 2", "p2/utils.py": "k = 1"}),
        ("from utils import k", {"p1/utils.py": "k = 2", "p1/utils-1.py": "k = 1"}),
        ("from ..shared.a import k", {"shared/a.py": "k = 1\nwhile True: pass"}),
        ("from . import a\nk = a.k", {"p1/a.py": "k = 1"}),
        ("import lib.a as a\nk = a.k", {"lib/__init__.py": "", "lib/a.py": "k = 1"}),
        ("from a import k", {"elsewhere/a.py": "k = 1"}),
        ("from code import k", {"p1/code.py": "k = 1"}),
        ("import code\nk = callable(code.interact)", {"code/a.py": ""}),
        ("from a import *", {"p1/a.py": "import missing\nd = train()\nk = int('1')"}),
        ("from a import *", {"p1/a.py": "from b import *", "b.py": "from a import *\nk = 1"}),
        ("from a import *\nk = filter()", {"p1/a.py": "def filter(): return 1"}),
        ("def g():\n    !pip list\n    display(2)\n    return 1\nk = g()", {}),
        ("k = __file__.endswith('main.py')", {}),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('-k', default=1)\n"
            "k = p.parse_args([]).k",
            {},
        ),
    ],
)
def test_a_file_finds_what_it_would_find_for_its_author(main, others, tmp_path):
    files = {"p1/main.py": f"{main}\ndef f(): return k", **others}
    if "p2/utils.py" in others:
        files["p2/main.py"] = files.pop("p1/main.py")
    [name] = [name for name in files if name.endswith("main.py")]
    assert program_of(files, tmp_path).define(name, "f")() == 1
    assert "utils" not in sys.modules


@pytest.mark.parametrize(
    ("where", "holds"), [("models", True), ("config", True), ("main", True), ("other", False)]
)
def test_a_setting_holds_if_its_file_is_run_with_the_task(where, holds, tmp_path):
    files = {"models": "import config", "config": "", "main": "import models", "other": ""}
    files[where] += "\nimport torch\nwide = torch.float64\ntorch.set_default_dtype(wide)"
    with seeded(0):
        program_of({f"{n}.py": t for n, t in files.items()}, tmp_path).apply_settings("models.py")
        assert (torch.get_default_dtype() is torch.float64) == holds


def test_a_sparing_program_computes_only_what_is_read(tmp_path):
    code = """
def train(): trained.append(1)
trained = []
losses = []
k = int("2")
k = abs(k - 3)
model = train()
for _ in range(3):
    losses.append(train())
def f(verbose=False): return (model, losses) if verbose else (k, len(trained))
"""
    for lazily, runs in (False, 4), (True, 0):
        assert Program({"a.py": [code]}, tmp_path, lazily).define("a.py", "f")() == (1, runs)


def test_floats_come_in_the_dtype_that_the_code_needs():
    x = torch.ones(2, dtype=torch.float64).numpy()
    assert LocalExecutor(lambda x: x @ torch.ones(2), "values").call(0, {"x": x}).value == 2
    assert "size" in LocalExecutor(lambda x: x + torch.ones(3), "values").call(0, {"x": x}).error


FITS = "def f(x, adj): return 1"


@pytest.mark.parametrize(
    ("files", "file", "expected"),
    [
        ({"a.py": FITS, "b.py": "def f(x): return 2"}, None, [1]),
        ({"a.py": FITS, "b.py": "def f(h, edges): return 2"}, None, [1, 2]),
        ({"a.py": FITS, "b.py": FITS, "c.py": "from a import f"}, None, [1]),
        ({"lab/p1/m.py": FITS, "lab/p2/m.py": "def f(x, adj): return 2"}, "p1/m.py", [1]),
        ({"p1/m.py": "def f(x, adj): pass", "p2/m.py": FITS}, "p1/m.py", [None]),
        ({"m-1.py": FITS, "n.py": "def f(x, adj): return 2"}, "p1/m.py", [1]),
        ({"all.ipynb": FITS}, "p1/m.py", [1]),
        ({"a.py": f"{FITS}\ndef f(x, adj): return 2"}, None, [2, 1]),
        ({"a.py": f"{FITS}\ndef f(x, adj, more): return 2\ndef f(x, adj): ..."}, None, [1]),
        ({"a.py": f"{FITS}\nclass f(int):\n  __new__ = lambda *_: 2"}, None, [2, 1]),
        ({"a.py": "k = 1\ndef f(x, adj): return k\nk = 2"}, None, [2, 1]),
        ({"a.py": f"k = 1\n{FITS}\nk = 2"}, None, [1]),
        ({"a.py": "\n".join(f"def f(x, adj): return {k}" for k in range(9))}, None, [8, 7, 6, 5]),
    ],
)
def test_the_versions_that_fit_are_marked_in_order(files, file, expected, tmp_path):
    wanted = Wanted("f", file, call=["x", "adj"])
    searched = files_to_search(program_of(files, tmp_path).files, file)
    results = []
    for version in versions_to_mark(searched, wanted):
        needed = version.code.statements.up_to(version.last_line).take_needed_by("f")
        variables = {}
        exec(compile(ast.Module(needed, []), "", "exec"), variables)
        results.append(variables["f"](0, 0))
    assert results == expected
