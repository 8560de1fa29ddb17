"""Times a default check of one NequIP model beside NequIP's own model tests on the same model.

NequIP is no dependency of gnncheck: install it first. Both sides are timed in CPU seconds, in one
process and after their imports, and both build the model. NequIP's tests that compile or train a
model, or need ASE's calculator, LAMMPS or TorchSim, are left out.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import nequip.utils.unittests.model_tests_basic  # noqa: F401  Imported before the clock starts.
import pytest
import torch

import published_potentials
from gnncheck import check

TESTS = """\
import pytest
from nequip.utils.unittests.model_tests_basic import EnergyModelTestsMixin

from published_potentials import nequip_settings


class TestModel(EnergyModelTestsMixin):
    @pytest.fixture
    def strict_locality(self):
        return False

    @pytest.fixture(scope="class")
    def config(self):
        return {"_target_": "nequip.model.NequIPGNNModel", **nequip_settings()}
"""


def theirs(dtype):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conftest.py").write_text("from nequip.utils.unittests.conftest import *")
        Path(folder, "test_model.py").write_text(TESTS)
        options = ["-q", "-k", dtype, "--disable-warnings", "-p", "no:cacheprovider"]
        if pytest.main([folder, "--rootdir", folder, *options]):
            sys.exit("NequIP's tests failed")


def ours(dtype):
    published = published_potentials.nequip(dtype)
    report = check(published.model, **published.options)
    print(report.tally)
    if not report.ok:
        sys.exit(str(report))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    dtype, seconds = parser.parse_args().dtype, {}
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for side in (ours, theirs):
        start = time.process_time()
        side(dtype)
        seconds[side] = time.process_time() - start
    print(f"gnncheck {seconds[ours]:.1f} s, NequIP's tests {seconds[theirs]:.1f} s")
    print(f"ours takes {seconds[ours] / seconds[theirs]:.2f} times as long")


if __name__ == "__main__":
    main()
