"""Checks published models of atoms, as they are and with one fault planted in each.

Each finding is confirmed by running its reproduction, which calls the model directly. The libraries
are no dependencies of gnncheck, and MACE needs another e3nn than NequIP: name the models that
your environment has, as in: python benchmarks/potentials.py nequip painn
"""

import argparse
import sys
import time
import warnings

import torch

import gnncheck
from published_potentials import BUILDERS


def built(builder, planted):
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float32)  # Building NequIP changes it for good.
    published = builder()
    if planted:
        published.plant(published.model)
    return published


def reproduces(found, model):
    """Whether the script ends in its assertion, or in the error that the report names."""
    floats = torch.get_default_dtype()
    try:
        exec(found.reproduction, {"model": model})
    except Exception as error:
        return isinstance(error, AssertionError) or type(error).__name__ in repr(found)
    finally:
        torch.set_default_dtype(floats)
    return False


def findings(builder, planted, verbose):
    """For each law that fails or gives advice, whether a direct call confirms it."""
    published, start = built(builder, planted), time.process_time()
    report = gnncheck.check(published.model, **published.options)
    title = f"with {published.fault}" if planted else "as published"
    print(f"{builder.__name__}, {title}: {report.tally}, {time.process_time() - start:.0f} s")
    if verbose:
        print(report)
    confirmed = {}
    for kind, results in (("failed", report.having("failed")), ("advice", report.advice)):
        for result in results:
            found = result.counterexample
            confirmed[result.law] = reproduces(found, built(builder, planted).model)
            said = "confirmed" if confirmed[result.law] else "UNCONFIRMED"
            print(f"  {result.law:<18}{kind:<8}{said:<13}{found.message[:150]}")
    for result in report.having("inconclusive"):
        print(f"  {result.law:<18}inconclusive: {result.reason}")
    return confirmed


def main():
    builders = {builder.__name__: builder for builder in BUILDERS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=builders)
    parser.add_argument("--verbose", action="store_true", help="print the whole reports")
    parser.add_argument("--only", choices=["published", "planted"])
    arguments, doubts = parser.parse_args(), 0
    warnings.simplefilter("ignore")
    for builder in map(builders.get, arguments.names):
        if arguments.only != "planted":
            doubts += not all(findings(builder, False, arguments.verbose).values())
        if arguments.only != "published":
            law = built(builder, False).caught_by
            if not findings(builder, True, arguments.verbose).get(law):
                doubts += 1
                print(f"  {law:<18}MISSED")
    return bool(doubts)


if __name__ == "__main__":
    sys.exit(main())
