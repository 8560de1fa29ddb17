"""Checks PyG's layers, models, aggregations, norms and poolings.

Each finding is confirmed by running its plain torch reproduction. Give --workers twice, as in
--workers 1 2, to compare throughput and results.
"""

import argparse
import sys

import torch

import gnncheck
from gnncheck.runner import TORCH, Lost, Runner
from measuring import timed
from models import pyg


def build(place):
    torch.manual_seed(0)
    return pyg.CASES[place].build()


def reproduces(place, found):
    """Whether the script ends in its assertion, or in the error that the report names."""
    try:
        exec(found.reproduction, {"model": build(place)})
    except Exception as error:
        return isinstance(error, AssertionError) or type(error).__name__ in repr(found)
    finally:
        torch.set_default_dtype(torch.float32)
    return False


def survey(place):
    report = gnncheck.check(build(place), example=pyg.CASES[place].example())
    failed = report.having("failed")
    return report, {result.law: reproduces(place, result.counterexample) for result in failed}


def present(results):
    """Print what was found. Gives the number of findings that are missing or unconfirmed."""
    doubts, advised = 0, []
    for place, case in enumerate(pyg.CASES):
        if isinstance(results[place], Lost):
            doubts += 1
            print(f"{case.name}: {results[place].reason}")
            continue
        report, confirmed = results[place]
        for law in set(case.breaks.split()) - set(confirmed):
            doubts += 1
            print(f"{case.name:<28}{law:<18}MISSED")
        for result in report.having("failed", "inconclusive"):
            found, said = result.counterexample, result.reason
            if found is not None:
                doubts += not confirmed[result.law]
                nodes = "+".join(str(graph.num_nodes) for graph in found.graphs)
                said = f"{nodes} nodes, {'confirmed' if confirmed[result.law] else 'UNCONFIRMED'}"
                said += f", {found.source}" + "".join(f"; {note}" for note in found.notes)
                said += "; NEW" * (result.law not in case.breaks.split())
            print(f"{case.name:<28}{result.law:<18}{result.status:<14}{said}")
        for advice in report.advice:
            print(f"{case.name:<28}{advice.law:<18}{'advice':<14}{advice.brief[:160]}")
        if report.ok:
            advised.append(bool(report.advice))
    print(f"{len(advised)} modules are ok, and {sum(advised)} of those get advice")
    return doubts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    runs = []
    for workers in parser.parse_args().workers:
        runner = Runner(workers, timeout=600, preload=(*TORCH, "gnncheck.checking.api"))
        list(runner.map(abs, [0]))  # Starts the fork server, which is not what is timed.
        seconds, results = timed(dict, runner.map(survey, range(len(pyg.CASES))))
        runs.append((workers, seconds, results))
    doubts = present(runs[0][2])
    for workers, seconds, results in runs:
        same = all(str(results[place]) == str(first) for place, first in runs[0][2].items())
        print(
            f"{len(results)} modules, {workers} workers: {seconds:.0f} s, "
            f"{runs[0][1] / seconds:.2f}x the first run, same reports: {same}"
        )
    return bool(doubts)


if __name__ == "__main__":
    sys.exit(main())
