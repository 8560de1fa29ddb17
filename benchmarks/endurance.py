"""False alarms and memory over many checks of correct models, each under another seed."""

import argparse
import sys
from collections import Counter

import psutil
import torch

import gnncheck
import measuring  # noqa: F401
from models import faults, gradients, pyg


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    checks, first = arguments.checks, arguments.first_seed
    correct = [(case.repaired.__name__, case.repaired) for case in faults.CASES]
    correct += [
        (case.name, case.build) for case in pyg.CASES if not (case.breaks or case.example())
    ]
    correct += [(build.__name__, build) for build in gradients.CORRECT]
    tally, memory = Counter(), []
    for seed in range(first, first + checks):
        name, build = correct[seed % len(correct)]
        torch.manual_seed(seed)
        report = gnncheck.check(build(), seed=seed)
        for status in ("failed", "inconclusive"):
            tally[status] += bool(report.having(status))
            for result in report.having(status)[:1]:
                print(f"{name}, seed {seed}: {result}", flush=True)
        if (seed - first + 1) % max(checks // 5, 1) == 0:
            memory.append(psutil.Process().memory_info().rss // 2**20)
            print(f"{seed - first + 1} checks: {dict(tally)}", flush=True)
    print(f"{checks} checks of {len(correct)} models: {dict(tally)}")
    print(f"memory after each fifth: {memory} MB")
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main())
