"""Faults caught, false alarms and counterexample size, on 20 faulty models and their twins.

Both peers check nine laws by hand. hypothesis-networkx gets the time that gnncheck took.
"""

import argparse
import time
from collections import defaultdict
from statistics import median

import torch

import gnncheck
import measuring  # noqa: F401
import peers
from models import faults


def trial(build, case, seed):
    """For each method: its seconds, and the nodes in its counterexample or None."""
    torch.manual_seed(seed)
    model, start = build().eval(), time.process_time()
    report = gnncheck.check(model, seed=seed)
    seconds = time.process_time() - start
    sizes = {
        result.law: sum(graph.num_nodes for graph in result.counterexample.graphs)
        for result in report.having("failed")
    }
    found = {"gnncheck": (seconds, sizes.get(case.law, min(sizes.values(), default=None)))}
    for name, peer in {
        "one random graph": lambda: peers.one_random_graph(model, case.level, seed),
        "hypothesis-networkx": lambda: peers.hypothesis_networkx(model, case.level, seed, seconds),
    }.items():
        start = time.process_time()
        size = peer()
        found[name] = time.process_time() - start, size
    return report, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    caught, alarms, seconds = defaultdict(list), defaultdict(int), defaultdict(list)
    listed = undecided = 0
    for seed in range(seeds):
        for case in faults.CASES:
            report, on_fault = trial(case.faulty, case, seed)
            listed += report[case.law].status == "failed"
            report, on_twin = trial(case.repaired, case, seed)
            undecided += bool(report.having("inconclusive"))
            for name, (took, size) in on_fault.items():
                caught[name] += [size] if size else []
                alarms[name] += on_twin[name][1] is not None
                seconds[name] += [took, on_twin[name][0]]
    total = seeds * len(faults.CASES)
    for name, sizes in caught.items():
        print(
            f"{name:<20} caught {len(sizes)}/{total}  false alarms {alarms[name]}/{total}  "
            f"median counterexample {median(sizes):g} nodes  median {median(seconds[name]):.2f} s"
        )
    print(f"gnncheck: {listed}/{total} under the listed law, {undecided} twins inconclusive")


if __name__ == "__main__":
    main()
