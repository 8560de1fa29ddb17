"""Runs every benchmark, or those named, one after another and each in its own process."""

import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = {
    "interfaces": [],
    "checking": [],
    "comparing": [],
    "equations": [],
    "auditing": [],
    "cold_start": [],
    "detection": ["--seeds", "10"],
    "corpus": ["caught", "--set-aside", "--seeds", "10"],
    "bug_reports": [],
    "survey": ["--workers", "1", "2"],
    "dgl_layers": [],
    "endurance": [],
    "strategies": [],
    "layers": [],
    "claims": [],
    "theory": [],
    "expressivity": [],
    "architectures": [],
    "grading": ["--students", "200"],
}


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {min(unknown)}: choose from {', '.join(BENCHMARKS)}")
    failed = []
    for name in names or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, Path(__file__).with_name(f"{name}.py"), *BENCHMARKS[name]]
        if subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
