"""Jobs for the runner's tests. A worker process must be able to import them."""

import os
import subprocess
import sys
import time
from pathlib import Path

from gnncheck.runner import report_progress

SLEEPER = [sys.executable, "-c", "import time; time.sleep(300)"]


def act(order):
    what, argument = order
    if what == "exit":
        os._exit(argument)
    if what == "pid":
        return os.getpid()
    if what == "raise":
        raise KeyError(argument)
    if what == "plod":
        for _ in range(argument):
            time.sleep(0.1)
            report_progress("plodding")
    if what == "hang":
        Path(argument).write_text(str(subprocess.Popen(SLEEPER).pid))
        time.sleep(300)
    return argument
