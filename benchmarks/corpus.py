"""Which cases find which faults, and how often a check catches each fault.

``finders`` tries every case of a law alone, and lists the faults that few cases find, with the
groups of the corpus that find them. A fault with one finder under the default profile is at risk.
``caught`` runs checks, without shrinking or explaining what they find.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import torch

import faulty_models
from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from gnncheck.generators.short_corpus import PROFILES
from gnncheck.inference.binding import bind
from gnncheck.options import validated
from gnncheck.properties.engine.devices import CPU, quietly
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.plan import Plan
from gnncheck.properties.engine.search import Search
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.laws.registry import LAWS
from gnncheck.reports.counterexample import Counterexample

GROUPS = ("small", "varied", "with_ties", "extreme", "lookalikes")
#: A fault that a larger share of the cases find is not listed.
EASY = 0.2


def law_that_catches(fault, seed, profile):
    """The fault's own law if it fails or gives advice. If it has none, the first law to fail."""

    def unexplained(model, law, case, given):
        return Counterexample(law=law.name, graphs=case.graphs)

    model, options = fault.made(seed)
    checker = Checker(model, validated({"seed": seed, "profile": profile, **options}), Origin())
    # A law's result is the same whichever others are checked, so those need not run.
    laws = [law for law in checker.laws if not fault.law or law.name == fault.law]
    with (
        patch.object(Search, "shrunk", lambda self, law, case: case),
        patch("gnncheck.checking.law_runner.explain", unexplained),
    ):
        for result in map(checker.result, laws):
            if result.status == "failed" or (fault.law and result.advice):
                return result.law
    return None


def caught(faults, seeds, profile):
    total = 0
    for fault in faults:
        times = sum(law_that_catches(fault, seed, profile) is not None for seed in seeds)
        total += times
        if times < len(seeds):
            print(f"{fault.name:<52}{times} of {len(seeds)}", flush=True)
    print(f"{len(faults)} faults were caught {total} times of {len(faults) * len(seeds)}")


def verdicts_by_group(fault, law, seed, profile):
    """For each case, the group of a graph in it that breaks the law, or None."""
    model, options = fault.made(seed)
    bound = bind(model, validated(options))
    search = Search(bound, PROFILES[profile](bound.spec, seed))
    corpus = search.corpus
    group_of = {id(graph): group for group in GROUPS for graph in getattr(corpus, group)}
    # With no other law known, and no change to make jointly, every case is tried on its own.
    plan = Plan(search.judge, search.variety, corpus, search.sizes, [], lambda: False)
    law, setup = replace(law, change=None), law.mode(Setup(precise=law.precise))
    with quietly(seed, CPU):
        for case in plan.cases(law, setup, setup, Tally()):
            judged = zip(case.graphs, search.judge.screen(law, case), strict=False)
            broken = [graph for graph, finding in judged if finding.is_broken]
            otherwise = "another form" if case.setup.form else "large"
            yield group_of.get(id(broken[0]), otherwise) if broken else None


def finders(faults, seeds, profile):
    easy, needed = 0, Counter()
    for fault in faults:
        law = LAWS.get(fault.law or law_that_catches(fault, seeds[0], profile))
        if law is None or law.own_cases is not None:  # No graph of the corpus can find it.
            continue
        cases = [each for s in seeds for each in verdicts_by_group(fault, law, s, profile)]
        groups = Counter(filter(None, cases))
        if len(groups) == 1:
            needed.update(groups.keys())
        if groups.total() > EASY * len(cases):
            easy += 1
        else:
            share = f"{groups.total()} of {len(cases)}"
            print(f"{fault.name:<44}{law.name:<18}{share:<12}{dict(groups)}", flush=True)
    print(f"{easy} more faults show on over {EASY:.0%} of the cases")
    print(f"faults that only one group finds: {dict(needed)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=["finders", "caught"])
    parser.add_argument("--profile", choices=list(PROFILES), default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set-aside", action="store_true", help="take the third set aside")
    parser.add_argument("--tables", nargs="*", default=[], help="files with further MODELS")
    parser.add_argument("--only", default="", help="a part of the names to take")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    seen, set_aside = faulty_models.split(arguments.tables)
    faults = set_aside if arguments.set_aside else seen
    faults = [fault for fault in faults if arguments.only in fault.name]
    section = {"finders": finders, "caught": caught}[arguments.section]
    section(faults, range(arguments.seeds), arguments.profile)


if __name__ == "__main__":
    main()
