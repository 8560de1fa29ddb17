"""``gnncheck claims``: its time against importing torch and PyG, and its verdicts over many seeds.

python benchmarks/claims.py [--part 1] [--seeds 10] [--device cuda]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from gnncheck.claims.running import PRELOAD, list_claims, results_of
from gnncheck.claims.selection import ClaimOptions
from gnncheck.runner import Runner
from measuring import python
from witnesses import WITNESS_SIZES, size


def time_the_command(part, device):
    importing = min(python("-c", "import torch, torch_geometric")[0] for _ in range(2))
    print(f"import torch and PyG  {importing:5.1f} s")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for workers in (1, 2):
            path = Path(folder, f"{workers}.json")
            options = ["--part", part, "--device", device, "--workers", workers, "--json", path]
            took, _ = python("-m", "gnncheck", "claims", *options)
            print(
                f"claims, --workers {workers}   {took:5.1f} s  {took / importing:.1f}x the import"
            )
            results.append(json.loads(path.read_text()))
    print(f"same JSON: {results[0] == results[1]}")
    return results[0] == results[1]


def try_seeds(part, device, seeds):
    runner, faults = Runner(workers=2, preload=PRELOAD), []
    entries = list_claims(ClaimOptions(part=part), runner)
    for seed in range(seeds):
        for result in results_of(entries, ClaimOptions(seed=seed, device=device), runner):
            found = result.counterexample and size(result.counterexample.to_dict())
            if not result.ok:
                faults.append(f"seed {seed}: {result.id} is {result.observed}")
            elif found and found > WITNESS_SIZES.get(result.id, found):
                faults.append(f"seed {seed}: {result.id} fell to a case of size {found}")
    summary = (
        f"{len(entries)} claims x {seeds} seeds: {len(faults)} wrong or larger than the witness"
    )
    print(*faults, summary, sep="\n")
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    same = time_the_command(options.part, options.device)
    return 0 if try_seeds(options.part, options.device, options.seeds) and same else 1


if __name__ == "__main__":
    sys.exit(main())
