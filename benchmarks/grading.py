"""``gnncheck grade`` on a class: its speed, and whether its marks depend on the machine.

python benchmarks/grading.py [--students 200] [--against PYTHON] [--busy]

By default the class has 50 students, and is timed against starting one Python with torch and PyG
for each. `--against` times it side by side with the gnncheck of another Python, such as the last
release. `--busy` marks it on the machine as it is, and again with five busy loops for each core.
Half of the class hands in notebooks, and each student makes from none to three mistakes.
It needs Linux.
"""

import argparse
import ctypes
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import measuring  # noqa: F401
from coursework import WRONG, cells, notebook

PR_SET_CHILD_SUBREAPER = 36
LOOPS_FOR_A_CORE = 5
#: Right work that uses over half of its time. Beside the loops, that is over 30 s on the clock.
SLOW = """
import functools, time, torch
@functools.cache
def think():
    start = time.process_time()
    while time.process_time() < start + 6:
        pass
def readout(x, batch, kind):
    think()
    reduce = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[kind]
    return torch.stack([reduce(x[batch == graph], 0) for graph in batch.unique()])
"""


@dataclass
class Run:
    seconds: float
    processor_seconds: float
    megabytes: float
    lasting_megabytes: float


def measure(*arguments, python=sys.executable):
    """Runs Python, and watches all its descendants. Shared pages are counted once."""
    # Descendants that outlive their parents come to this process, which collects their time.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    others = psutil.Process().children()
    start, spent, peak, lasting = time.perf_counter(), children_seconds(), 0, 0
    line = [python, "-P", *map(str, arguments)]
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                servers, family = [run, *run.children()], [run, *run.children(recursive=True)]
                lasting = max(lasting, sum(each.memory_info().rss for each in servers))
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with suppress(psutil.TimeoutExpired):
                run.wait(2)
    seconds = time.perf_counter() - start
    while orphans := [each for each in psutil.Process().children() if each not in others]:
        psutil.wait_procs(orphans)
    if run.returncode:
        sys.exit(f"{arguments} ended with status {run.returncode}")
    return Run(seconds, children_seconds() - spent, peak / 2**20, lasting / 2**20)


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def write_class(path, students, slow_student=False):
    """A Canvas zip. Gives the tasks that each student should lose marks on."""
    rng, wrong_tasks = random.Random(0), {}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(students):
            made = {task: code for task, _, code in rng.sample([*WRONG.values()], number % 4)}
            if slow_student and number == 0:
                made = {"readout": SLOW}
            code = [f"# Student {number}", *cells(rng.randrange(12), **made)]
            name, as_notebook = f"student_{number}", rng.random() < 0.5
            file = f"{name}_{9000 + number}_hw.{'ipynb' if as_notebook else 'py'}"
            archive.writestr(file, notebook(code) if as_notebook else "\n".join(code))
            wrong_tasks[name] = {task for task in made if made[task] is not SLOW}
    return wrong_tasks


def grade(students, workers=1, python=sys.executable, slow_student=False):
    """The measurements, the JSON, and how many students were marked wrongly."""
    with tempfile.TemporaryDirectory() as name:  # A new one, or the kept marks would be reused.
        work, marks = Path(name, "class.zip"), Path(name, "marks.json")
        wrong_tasks = write_class(work, students, slow_student)
        options = "--workers", workers, "--json", marks
        run = measure("-m", "gnncheck", "grade", "lectures", work, *options, python=python)
        results = json.loads(marks.read_text())["submissions"]
    lost = {
        each["name"]: {task["task"] for task in each["tasks"] if task["score"] != task["max_score"]}
        for each in results
    }
    return run, results, sum(lost.get(name) != tasks for name, tasks in wrong_tasks.items())


def against(python, students):
    theirs, _, their_faults = grade(students, python=python)
    ours, _, faults = grade(students)
    ratio = ours.processor_seconds / theirs.processor_seconds
    print(
        f"{students} students: {ours.processor_seconds:.1f} s of processor time, against "
        f"{theirs.processor_seconds:.1f} s, which is {ratio:.2f} of it. "
        f"Marked wrongly: {faults}, against {their_faults}"
    )
    return 0 if ratio <= 2 / 3 and not faults else 1


def busy(students):
    quiet, as_it_is, faults = grade(students, slow_student=True)
    count = LOOPS_FOR_A_CORE * len(os.sched_getaffinity(0))
    with ExitStack() as stack:
        for _ in range(count):
            # Each leads a session, as a worker does. Linux may share the cores by session.
            line = [sys.executable, "-S", "-c", "while True: pass"]
            loop = stack.enter_context(subprocess.Popen(line, start_new_session=True))
            stack.callback(loop.kill)
        loaded, under_load, _ = grade(students, slow_student=True)
    differing = [a["name"] for a, b in zip(as_it_is, under_load, strict=True) if a != b]
    print(
        f"{quiet.seconds:.0f} s on the clock, and {loaded.seconds:.0f} s beside {count} busy "
        f"loops. Marked wrongly: {faults}. Other marks or feedback under load: {differing}"
    )
    return 1 if differing or faults else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=50)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--busy", action="store_true")
    options = parser.parse_args()
    if options.against:
        return against(options.against, options.students)
    if options.busy:
        return busy(options.students)
    return against_starts(options.students)


def against_starts(students):
    starts = [measure("-c", "import torch, torch_geometric") for _ in range(3)]
    clock = students * min(run.seconds for run in starts)
    processor = students * min(run.processor_seconds for run in starts)
    print(f"{students} starts of Python   {clock:6.1f} s, {processor:6.1f} s of processor time")
    few, _, _ = grade(students // 5)
    one, alone, faults = grade(students)
    two, together, _ = grade(students, workers=2)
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
