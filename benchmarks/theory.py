"""The laws about expressive power on PyG's aggregations and layers, against what theory predicts.

python benchmarks/theory.py [--seeds 5]
"""

import argparse
import sys
import time

import torch

import gnncheck
from predictions import LAWS, PREDICTIONS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds, wrong = parser.parse_args().seeds, 0
    print(f"{'':42}" + "".join(f"{law:15}" for law in LAWS) + "CPU seconds a seed")
    for name, prediction in PREDICTIONS.items():
        start, found = time.process_time(), {law: [] for law in LAWS}
        for seed in range(seeds):
            torch.manual_seed(seed)
            for result in gnncheck.check(prediction.build(), laws=LAWS, seed=seed):
                found[result.law].append(result.status)
        cells = []
        for law, predicted in prediction.statuses().items():
            misses = sum(status != predicted for status in found[law])
            cells.append(f"{misses} WRONG" if misses else predicted)
            wrong += misses
        seconds = (time.process_time() - start) / seeds
        print(f"{name:42}" + "".join(f"{cell:15}" for cell in cells) + f"{seconds:.1f}", flush=True)
    print(f"{wrong} of {len(PREDICTIONS) * len(LAWS) * seeds} verdicts differ from the prediction")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
