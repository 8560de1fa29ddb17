"""Gathers all that marking finds out by running the solution, so that a practice file can store it.

A *practice file* lets students mark their own work without the solution's code. A *fact* is one
piece of plain data about the solution, such as which of its parameters are biases. A task's key
caches each fact in ``key.facts`` when the fact is first needed.
"""

from typing import Any

from gnncheck.grading.key.key import Key
from gnncheck.grading.matching import references
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.default_laws import solution_keeps, symmetry_laws
from gnncheck.grading.scoring.designs import solution_dependencies
from gnncheck.grading.scoring.distributions import sampled_cases, solution_draws
from gnncheck.grading.scoring.listed_laws import output_fields
from gnncheck.grading.scoring.side_by_side import shows_randomness
from gnncheck.grading.scoring.steps import solution_description
from gnncheck.grading.scoring.training import solution_dropouts


def all_facts(key: Key) -> dict[str, Any]:
    """All the facts about the solution that marking may ask for. See ``Key.cached_fact``."""
    # The results of these calls are not needed here: each caches what it finds in `key.facts`.
    key.biases()
    references.find_all(key)
    for law in symmetry_laws(key):
        solution_keeps(key, law)
    if key.task.laws:
        output_fields(key)
    if not key.task.agreement:  # The task is marked by its laws alone.
        solution_dependencies(key)
    if (
        key.has_biases
    ):  # A student's layer that has no biases is marked with the solution's at zero.
        return _facts_with_weights(key.without_biases()) | _facts_with_weights(key)
    return _facts_with_weights(key)


def _facts_with_weights(key: Key) -> dict[str, Any]:
    """Add the facts that depend on the key's weights, and return all of its facts."""
    if key.task.random:
        for case in sampled_cases(key):
            solution_draws(key, case)
    if key.task.show_equation:
        for case in key.cases.probe_per_combination:
            solution_description(key, case)
    if key.is_layer:
        for case in key.cases.probe_per_combination:
            if shows_randomness(key.expected(case, Mode.TRAINING)):
                solution_dropouts(key, case)
    return key.facts
