"""Sets a small assignment and marks work on it in this process, which is quicker."""

import json

from gnncheck.grading.assignment import load_assignment
from gnncheck.grading.jobs import practice_file, verify
from gnncheck.grading.key.loading import load_key
from gnncheck.grading.running.host import Host
from gnncheck.grading.scoring.marking import mark
from gnncheck.loading.notebooks import ParsedCode

IMPORTS = """
import random
import networkx as nx
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.utils import scatter, softmax
"""


def marked(assignment, work, task=0):
    task = assignment.tasks[task]
    key = load_key(task, assignment.seed)
    definition = ParsedCode("work.py", [IMPORTS + work]).define(task.defines)
    return mark(key, Host(definition, task.compare))


class OneTask:
    """An assignment with the one task `f`. Calling it marks some work."""

    def __init__(self, folder, solution, keys=""):
        self.folder = folder
        (folder / "solution.py").write_text(IMPORTS + solution)
        (folder / "assignment.toml").write_text(f"solution = 'solution.py'\n[tasks.f]\n{keys}")
        self.assignment = load_assignment(str(folder))
        verify(self.assignment)

    def __call__(self, work):
        return marked(self.assignment, work)

    def practice(self, work):
        """The mark that a student gets from the practice file."""
        if not (path := self.folder / "practice.json").exists():
            path.write_text(json.dumps(practice_file(self.assignment)))
        return marked(load_assignment(str(path)), work)
