"""Sets a small assignment and marks work on it in this process, which is quicker."""

import json
from functools import cached_property

from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.authoring.practice import on_other_cases, record_assignment
from gnncheck.grading.key.loading import load_key
from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.scoring.marking import decide
from gnncheck.loading.notebooks import ParsedCode

IMPORTS = """
import random
import networkx as nx
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.utils import scatter, softmax
"""


def marked(key, work, explain=False):
    """The mark for some code. Naming its mistake costs more than marking, so it is optional."""
    definition = ParsedCode("work.py", [IMPORTS + work]).define(key.task.defines)
    decision = decide(key, LocalExecutor(definition, key.task.compare))
    return decision.explained() if explain else decision.mark


def keys_of(path):
    assignment = load_assignment(str(path))
    return [load_key(task, assignment.seed) for task in assignment.tasks]


class OneTask:
    """An assignment with the one task `f`. Calling it marks some work, by a key that is kept."""

    def __init__(self, folder, solution, keys="", explain=False):
        self.folder = folder
        self._explain = explain
        (folder / "solution.py").write_text(IMPORTS + solution)
        (folder / "assignment.toml").write_text(f"solution = 'solution.py'\n[tasks.f]\n{keys}")
        self.assignment = load_assignment(str(folder))

    def __call__(self, work, explain=False):
        return marked(self._key, work, explain or self._explain)

    def practice(self, work, explain=False):
        """The mark that a student gets from the practice file."""
        return marked(self._practice_key, work, explain or self._explain)

    @cached_property
    def _key(self):
        return keys_of(self.folder)[0]

    @cached_property
    def _practice_key(self):
        path = self.folder / "practice.json"
        path.write_text(json.dumps(record_assignment(on_other_cases(self.assignment))))
        return keys_of(path)[0]
