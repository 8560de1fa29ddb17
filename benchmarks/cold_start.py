"""`gnncheck check` on a plain torch function from a cold start, against `import torch` alone.

Both are in CPU time, with all their child processes, and they take turns. It needs Linux or macOS.
"""

import resource
import tempfile
from pathlib import Path
from statistics import median

from measuring import python

ROUNDS = 7
MODEL = """
def neighbour_sum(x, edge_index):
    return x.index_add(0, edge_index[1], x[edge_index[0]]).tanh()
"""


def cpu_seconds(*arguments, cwd):
    """A process counts once its parent has waited for it, as the command does for its job."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    python(*arguments, cwd=cwd)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    imports, checks = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(MODEL)
        for _ in range(ROUNDS):
            imports.append(cpu_seconds("-c", "import torch", cwd=folder))
            checks.append(
                cpu_seconds("-m", "gnncheck", "check", "model.py:neighbour_sum", cwd=folder)
            )
    print(f"import torch    {median(imports):.2f} s")
    print(f"gnncheck check  {median(checks):.2f} s, {median(checks) / median(imports):.2f} times")


if __name__ == "__main__":
    main()
