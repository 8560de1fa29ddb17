"""How many of PyG's convolution layers ``describe`` reads whole, and its time against a check's.

python benchmarks/equations.py [--timed 56]
"""

import argparse
import statistics

import torch

import gnncheck
from measuring import processor_timed
from models import formulas, pyg


def processor_seconds(function, build):
    torch.manual_seed(0)
    return processor_timed(function, build())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timed", type=int, default=56, help="how many layers to check as well")
    timed = parser.parse_args().timed

    # A case with an example is one for typed graphs, and one with a bracket repeats a class.
    layers = [case for case in pyg.CASES if case.name.endswith(("Conv", "ConvContinuous"))]
    layers = [case for case in layers if case.example() is None]
    whole = 0
    for case in layers:
        _, equation = processor_seconds(gnncheck.describe, case.build)
        whole += not equation.unread
        if equation.unread:
            print(f"{case.name}: {equation.unread[0]}")
    print(f"{whole} of {len(layers)} layers have no unread part")

    builders = {case.name: case.build for case in layers[:: len(layers) // timed][:timed]}
    ratios = []
    for name, build in {**builders, "GatedGCN, 6 layers": formulas.GatedGCN}.items():
        describing, _ = processor_seconds(gnncheck.describe, build)
        checking, _ = processor_seconds(lambda model: gnncheck.check(model, store=False), build)
        ratios.append(describing / checking)
        print(f"{name:<20} describe {describing:5.2f} s, check {checking:5.2f} s")
    print(f"describe takes a median {statistics.median(ratios):.0%} of a check's time")
    print(f"and at most {max(ratios):.0%}; {sum(ratio > 1 for ratio in ratios)} take longer")


if __name__ == "__main__":
    main()
