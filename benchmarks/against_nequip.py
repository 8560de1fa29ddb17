"""Times a default check of one NequIP model beside NequIP's own model tests on the same model.

NequIP is no dependency of gnncheck: install it first. Both sides are timed in CPU seconds, in one
run and after their imports and one call of the model, and both build the model. The physics tests
are its EnergyModelTestsMixin. With --whole, its BaseEnergyModelTests is timed too, which also
trains, packages and compiles the model in further processes. Its tests on aspirin download data,
and are left out.
"""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import nequip.utils.unittests.model_tests  # noqa: F401  Imported before the clock starts.
import pytest
import torch

import published_potentials
from gnncheck import check

TESTS = """\
import pytest
from nequip.utils.unittests import model_tests, model_tests_basic

from published_potentials import nequip_settings


class TestModel(BASE):
    @pytest.fixture
    def strict_locality(self):
        return False

    @pytest.fixture(scope="class")
    def config(self):
        return {"_target_": "nequip.model.NequIPGNNModel", **nequip_settings()}
"""


def theirs(dtype, base):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conftest.py").write_text("from nequip.utils.unittests.conftest import *")
        name = base.rpartition(".")[2]  # pytest refuses two modules of one name.
        Path(folder, f"test_{name}.py").write_text(TESTS.replace("BASE", base))
        chosen = f"{dtype} and not aspirin"
        options = ["-q", "-k", chosen, "--disable-warnings", "-p", "no:cacheprovider"]
        if pytest.main([folder, "--rootdir", folder, *options]):
            sys.exit("NequIP's tests failed")


def ours(dtype):
    published = published_potentials.nequip(dtype)
    report = check(published.model, **published.options)
    print(report.tally)
    if not report.ok:
        sys.exit(str(report))


def cpu_seconds(function, *arguments):
    """Those of the processes that it starts count too."""
    start = sum(os.times()[:4])
    function(*arguments)
    return sum(os.times()[:4]) - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--whole", action="store_true", help="time the whole class too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    published = published_potentials.nequip(arguments.dtype)
    published.model(published.options["example"])  # Or the first side would pay for lazy imports.
    seconds = cpu_seconds(ours, arguments.dtype)
    bases = {"physics tests": "model_tests_basic.EnergyModelTestsMixin"}
    if arguments.whole:
        bases["whole class"] = "model_tests.BaseEnergyModelTests"
    for name, base in bases.items():
        other = cpu_seconds(theirs, arguments.dtype, base)
        ratio = f"ours takes {seconds / other:.2f} times as long"
        print(f"gnncheck {seconds:.1f} s, NequIP's {name} {other:.1f} s: {ratio}", flush=True)


if __name__ == "__main__":
    main()
