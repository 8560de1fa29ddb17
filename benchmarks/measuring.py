"""What the benchmarks share: clocks, and the models with known verdicts."""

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


def python(*arguments, cwd=None):
    """The seconds that a new interpreter takes with these arguments, and what it prints."""
    command = [sys.executable, *map(str, arguments)]
    seconds, done = timed(subprocess.run, command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return seconds, done.stdout
