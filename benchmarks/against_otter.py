"""One class, graded by gnncheck and by otter-grader on the six tasks of ``lectures``.

python benchmarks/against_otter.py PYTHON [--students 30]

PYTHON is an interpreter with otter-grader, torch and PyG. otter gets every advantage: no Docker,
one process for the class, notebooks with no download or training, and a few small cases a task.
"""

import argparse
import ctypes
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import measuring
from coursework import IMPORTS, RIGHT, WRONG, cells
from term import cell

SET_CHILD_SUBREAPER = 36
CASES = 10
#: For each task, how otter tests one case.
TESTS = {
    "graph_filter": "S, H = torch.randn(n, n), torch.randn(3, 3, 4)\n"
    "close(graph_filter(S, x, H), right['graph_filter'](S, x, H))",
    "readout": "batch, kind = torch.arange(n) // 3, ['sum', 'mean', 'max'][seed % 3]\n"
    "close(readout(x, batch, kind), right['readout'](x, batch, kind))",
    "gat": "theirs, ours = GATLayer(3, 4).eval(), right['GATLayer'](3, 4)\n"
    "theirs.load_state_dict(ours.state_dict())\nclose(theirs(x, edges), ours(x, edges))",
    "gin": "mlp = torch.nn.Linear(3, 4)\n"
    "close(GINLayer(mlp, 0.3)(x, edges), right['GINLayer'](mlp, 0.3)(x, edges))",
    "color_refinement": "a, b = color_refinement(g), right['color_refinement'](g)\n"
    "assert all((a[u] == a[v]) == (b[u] == b[v]) for u in g for v in g)",
    "wl_test": "for h in g, nx.gnm_random_graph(n, n, seed + 99):\n"
    "    assert wl_test(g, h) == right['wl_test'](g, h)",
}
DEFINES = {"gat": "GATLayer", "gin": "GINLayer"}
TEST_FILE = """
from otter.test_files import test_case
OK_FORMAT = False
name = {task!r}

@test_case(points=1)
def test({defines}):
    import networkx as nx, torch
    close, right = torch.testing.assert_close, {{}}
    exec({solution!r}, right)
    for seed in range({cases}):
        torch.manual_seed(seed)
        n = 4 + seed
        g, x = nx.gnm_random_graph(n, n, seed), torch.randn(n, 3)
        edges = torch.tensor(list(nx.gnm_random_graph(n, 2 * n, seed, directed=True).edges)).T
{body}
"""
GRADE_WITH_OTTER = """
import glob, json, os
from otter.api import grade_submission
lost = {}
for path in sorted(glob.glob("class/*.ipynb")):
    results = grade_submission(path, "autograder.zip", quiet=True)
    lost[os.path.basename(path)] = [t for t in results.test_files if results.get_score(t) < 1]
json.dump(lost, open("otter.json", "w"))
"""


def work(**instead):
    """A student's cells, without the packages that only gnncheck stands in for."""
    return [re.sub(".*torch_(scatter|sparse).*", "", IMPORTS), *cells(**instead)[1:]]


def write_class(folder, students):
    """Each student makes from none to three mistakes. Gives the tasks that they are in."""
    rng, wrong_tasks = random.Random(0), {}
    (folder / "class").mkdir()
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for number in range(students):
        made = {task: code for task, _, code in rng.sample([*WRONG.values()], number % 4)}
        stored = [cell("code", code) for code in [f"# Student {number}", *work(**made)]]
        notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": kernel, "cells": stored}
        (folder / f"class/{number}.ipynb").write_text(json.dumps(notebook))
        wrong_tasks[f"{number}.ipynb"] = set(made)
    return wrong_tasks


def write_autograder(folder, python):
    (folder / "tests").mkdir()
    for task in RIGHT:
        body = "\n".join(" " * 8 + line for line in TESTS[task].splitlines())
        values = {"defines": DEFINES.get(task, task), "solution": "\n".join(work()), "cases": CASES}
        (folder / f"tests/{task}.py").write_text(TEST_FILE.format(task=task, body=body, **values))
    subprocess.run([python, "-m", "otter", "generate"], cwd=folder, check=True)


def measure(folder, *command):
    """Seconds on the clock, and of processor time in the command and all that it starts."""

    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    # The kernel named python3 must be this interpreter's.
    path = f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "capture_output": True}
    clock, _ = measuring.timed(subprocess.run, command, check=True, **options)
    with suppress(ChildProcessError):
        while True:  # Orphans, such as the fork server, count once they have been waited for.
            os.wait()
    return clock, spent() - before


def report(name, times, lost, wrong_tasks):
    caught = sum(len(tasks & set(lost[student])) for student, tasks in wrong_tasks.items())
    blamed = sum(len(set(lost[student]) - tasks) for student, tasks in wrong_tasks.items())
    print(
        f"{name:13}{times[0]:6.1f} s, {times[1]:6.1f} s of processor time; caught {caught} of "
        f"{sum(map(len, wrong_tasks.values()))} wrong answers, and blamed {blamed} right ones"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("--students", type=int, default=30)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wrong_tasks = write_class(folder, options.students)
        write_autograder(folder, options.python)
        line = ["-m", "gnncheck", "grade", "lectures", "class", "--json", "ours.json"]
        ours = measure(folder, sys.executable, *line)
        theirs = measure(folder, options.python, "-c", GRADE_WITH_OTTER)
        lost = {
            each["name"]: [t["task"] for t in each["tasks"] if t["score"] < t["max_score"]]
            for each in json.loads((folder / "ours.json").read_text())["submissions"]
        }
        report("gnncheck", ours, lost, wrong_tasks)
        report("otter-grader", theirs, json.loads((folder / "otter.json").read_text()), wrong_tasks)
    print(f"{theirs[0] / ours[0]:.1f}x as fast, and {theirs[1] / ours[1]:.1f}x in processor time")


if __name__ == "__main__":
    main()
