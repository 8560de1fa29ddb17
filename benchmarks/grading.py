"""``gnncheck grade`` on a class, against starting one Python with torch and PyG for each student.

python benchmarks/grading.py [--students 200]

By default the class has 50 students, which takes under two minutes.
Half of it hands in notebooks, and each student makes from none to three mistakes.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import measuring  # noqa: F401
from coursework import WRONG, cells, notebook


@dataclass
class Run:
    seconds: float
    processor_seconds: float
    megabytes: float
    lasting_megabytes: float


def measure(*arguments):
    """Runs Python, and watches all its descendants. Shared pages are counted once."""
    start, peak, lasting, spent = time.perf_counter(), 0, 0, {}
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as run:
        looks = 0
        while run.poll() is None:
            with suppress(psutil.Error):
                # The fork server collects the time of the jobs, but nobody waits for it.
                servers = [run, *run.children()]
                spent.update({each.pid: sum(each.cpu_times()[:4]) for each in servers})
                lasting = max(lasting, sum(each.memory_info().rss for each in servers))
                if (looks := looks + 1) % 20 == 0:
                    family = [run, *run.children(recursive=True)]
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with suppress(psutil.TimeoutExpired):
                run.wait(0.1)
    if run.returncode:
        sys.exit(f"{arguments} ended with status {run.returncode}")
    return Run(time.perf_counter() - start, sum(spent.values()), peak / 2**20, lasting / 2**20)


def write_class(path, students):
    """A Canvas zip. Gives the tasks that each student should lose marks on."""
    rng, wrong_tasks = random.Random(0), {}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(students):
            made = {task: code for task, _, code in rng.sample([*WRONG.values()], number % 4)}
            code = [f"# Student {number}", *cells(rng.randrange(12), **made)]
            name, as_notebook = f"student_{number}", rng.random() < 0.5
            file = f"{name}_{9000 + number}_hw.{'ipynb' if as_notebook else 'py'}"
            archive.writestr(file, notebook(code) if as_notebook else "\n".join(code))
            wrong_tasks[name] = set(made)
    return wrong_tasks


def grade(folder, students, workers):
    """The measurements, the JSON, and how many students were marked wrongly."""
    wrong_tasks, marks = write_class(folder / "class.zip", students), folder / "marks.json"
    options = "--workers", workers, "--json", marks
    run = measure("-m", "gnncheck", "grade", "lectures", folder / "class.zip", *options)
    results = json.loads(marks.read_text())["submissions"]
    lost = {
        each["name"]: {task["task"] for task in each["tasks"] if task["score"] < task["max_score"]}
        for each in results
    }
    return run, results, sum(lost.get(name) != tasks for name, tasks in wrong_tasks.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=50)
    students = parser.parse_args().students
    starts = [measure("-c", "import torch, torch_geometric") for _ in range(3)]
    clock = students * min(run.seconds for run in starts)
    processor = students * min(run.processor_seconds for run in starts)
    print(f"{students} starts of Python   {clock:6.1f} s, {processor:6.1f} s of processor time")
    with tempfile.TemporaryDirectory() as name:
        few, _, _ = grade(Path(name), students // 5, 1)
        one, alone, faults = grade(Path(name), students, 1)
        two, together, _ = grade(Path(name), students, 2)
    print(
        f"grade, one worker     {one.seconds:6.1f} s, {one.processor_seconds:6.1f} s: "
        f"{clock / one.seconds:.1f}x and {processor / one.processor_seconds:.1f}x as fast"
    )
    print(
        f"grade, two workers    {two.seconds:6.1f} s, {two.processor_seconds:6.1f} s: "
        f"{one.seconds / two.seconds:.2f}x the throughput of one"
    )
    for count, run in (students // 5, few), (students, one):
        print(
            f"memory, {count:4} students {run.lasting_megabytes:6.0f} MB in the processes that "
            f"last, and {run.megabytes:.0f} MB with the hungriest student seen"
        )
    print(f"marked wrongly: {faults}. Same JSON from two workers: {alone == together}")
    return 0 if alone == together and not faults else 1


if __name__ == "__main__":
    sys.exit(main())
