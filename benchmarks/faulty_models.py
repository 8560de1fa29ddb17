"""Every faulty model of the project in one list, and the third of them that is set aside.

Choose a corpus on the other two thirds, so that the third can measure what it loses.
"""

import random
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

import measuring  # noqa: F401
from models import (
    atoms,
    faults,
    fixed_graphs,
    further_reports,
    pointing,
    pyg,
    rare,
    reported,
    styles,
    unseen_reports,
)


class Fault(NamedTuple):
    """``law`` is the one that should find it, if known. ``example`` and ``data`` are functions."""

    name: str
    build: Callable
    options: dict
    law: str = ""

    def made(self, seed):
        """The model, and the options to check it with."""
        torch.manual_seed(seed)
        options = dict(self.options)
        for name in options.keys() & {"example", "data"}:
            options[name] = options[name]()
        return self.build(), options


def _itself(model):
    return lambda: model


def _of_atoms():
    def fault(name, build, example, law, **options):
        return Fault(name, build, {"example": example, **options}, law)

    crystal, cell = atoms.crystal, atoms.one_cell
    sharp = atoms.hard_cutoff(atoms.Crystal)
    square = partial(atoms.NearestImage, is_skewed=False)
    return [
        fault("sharp", sharp, crystal, "continuity", cutoff=atoms.CUTOFF),
        fault("CellNotStrained", atoms.CellNotStrained, crystal, "forces"),
        fault("CellByColumns", atoms.CellByColumns, crystal, "periodic"),
        fault("opposite shifts", atoms.Crystal, partial(crystal, sign=-1), "periodic"),
        fault("short reach", partial(atoms.OwnImages, reach=(1, 1, 0)), cell, "periodic"),
        fault("unwrapped", partial(atoms.OwnImages, wraps=False), cell, "periodic"),
        fault("InFloat32", partial(atoms.InFloat32, hidden=1e-4), atoms.molecule, "forces"),
        fault("Triplets", partial(atoms.Triplets, torch.norm), atoms.with_triplets, "periodic"),
        fault("square", square, atoms.in_a_box, "periodic"),
    ]


def _fixed(kind):
    def example():
        torch.manual_seed(0)
        return kind(True).example()

    def build():
        torch.manual_seed(0)  # The example belongs to the graph that the model holds.
        return kind(True)

    return Fault(kind.__name__, build, {"example": example}, "permutation")


def _own_groups():
    styled = [case for case in styles.CASES + reported.CASES if case.breaks]
    bug_reports = further_reports.MODELS + unseen_reports.MODELS
    return {
        "faults": [Fault(case.faulty.__name__, case.faulty, {}, case.law) for case in faults.CASES],
        "rare": [Fault(kind.__name__, kind, {}, kind.law) for kind in rare.FAULTY],
        "styles": [
            Fault(c.name, c.build, {"example": c.example, "laws": c.laws or None}, c.breaks)
            for c in styled
        ],
        "pointing": [
            Fault(case.wrong.__name__, _itself(case.wrong), {"example": case.example})
            for case in pointing.CASES
            if case.wrong
        ],
        "pyg": [
            Fault(case.name, case.build, {"example": case.example}, case.breaks.split()[0])
            for case in pyg.CASES
            if case.breaks
        ],
        "bug_reports": [
            Fault(kind.__name__, partial(kind, True), {"example": kind.example})
            for kind in bug_reports
        ],
        "fixed_graphs": [_fixed(kind) for kind in fixed_graphs.MODELS],
        "atoms": _of_atoms(),
    }


def _from_table(path):
    """A file's ``MODELS`` map a name to (build, options, "ok" or a verdict such as "fail:LAW")."""
    sys.path.insert(0, str(path.parent))
    return [
        Fault(name, build, options, verdict.partition(":")[2])
        for name, (build, options, verdict) in runpy.run_path(str(path))["MODELS"].items()
        if verdict != "ok"
    ]


def split(tables=()):
    """The faults to develop against, and those set aside: a third of each group, by lot."""
    groups = _own_groups() | {
        Path(path).stem + " table": _from_table(Path(path)) for path in tables
    }
    seen, set_aside = [], []
    for group, members in groups.items():
        named = [fault._replace(name=f"{group}/{fault.name}") for fault in members]
        drawn = random.Random(group).sample(range(len(named)), round(len(named) / 3))
        for place, fault in enumerate(named):
            (set_aside if place in drawn else seen).append(fault)
    return seen, set_aside
