"""What the benchmarks share: clocks, and the models with known verdicts."""

import os
import subprocess
import sys
import time
from pathlib import Path

SUPPORT = Path(__file__).resolve().parents[1] / "tests" / "support"
sys.path.insert(0, str(SUPPORT))


def timed(function, *arguments, **keywords):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def processor_timed(function, *arguments, **keywords):
    """The processor seconds that a call takes, with the processes it waits for, and its result."""

    def spent():
        times = os.times()
        return time.process_time() + times.children_user + times.children_system

    start = spent()
    result = function(*arguments, **keywords)
    return spent() - start, result


def python(*arguments, cwd=None, clock=timed):
    """The seconds that a new interpreter takes with these arguments, and what it prints."""
    command = [sys.executable, *map(str, arguments)]
    seconds, done = clock(subprocess.run, command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return seconds, done.stdout
