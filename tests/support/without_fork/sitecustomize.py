"""With this folder on PYTHONPATH, Python lacks the calls for processes that Windows lacks."""

import multiprocessing
import os

for name in ("fork", "forkpty", "setsid", "killpg"):
    vars(os).pop(name, None)
multiprocessing.set_start_method("spawn", force=True)
