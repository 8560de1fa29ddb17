"""The default laws on PyG's GCN, against one hand-written permutation test. Time and memory."""

from statistics import median

import torch
from torch_geometric.nn import GCN

import gnncheck
from gnncheck.properties.laws.registry import LAWS
from measuring import python, timed
from peers import permutation_test

PEAK = "; import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)"
IMPORT = "import torch, torch_geometric"
CHECK = "; import gnncheck; assert gnncheck.check(torch_geometric.nn.GCN(4, 16, 3))"


def main():
    # Before this process grows: a child's peak counts what it was forked from.
    imported, checked = (int(python("-c", code + PEAK)[1]) for code in (IMPORT, IMPORT + CHECK))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = GCN(4, 16, 3).eval()
    ours, theirs, fewest = [], [], []
    for seed in range(11):
        seconds, report = timed(gnncheck.check, model, seed=seed)
        assert report.ok, report
        ours.append(seconds)
        theirs.append(timed(permutation_test, model, number=seed)[0])
        fewest += [result.decisive for result in report if LAWS[result.law].cases >= 100]
    ours, theirs = median(ours[1:]), median(theirs[1:])
    print(f"default laws, at least {min(fewest)} cases for each thorough one  {ours:.2f} s")
    print(f"one permutation test, 100 examples  {theirs:.2f} s  ratio {ours / theirs:.2f}")
    print(f"peak memory {checked} MB, {checked - imported} MB above importing torch and PyG")


if __name__ == "__main__":
    main()
