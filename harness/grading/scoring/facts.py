"""What marking finds out by running the solution, gathered so that it can be stored."""

from typing import Any

from gnncheck.grading.key.key import Key
from gnncheck.grading.matching import references
from gnncheck.grading.scoring.default_laws import solution_keeps, symmetries
from gnncheck.grading.scoring.designs import solution_dependencies
from gnncheck.grading.scoring.listed_laws import output_fields


def all_facts(key: Key) -> dict[str, Any]:
    """All the facts about the solution that marking may ask for. See ``Key.fact``."""
    # The results of these calls are not needed here: each caches what it finds in `key.facts`.
    key.biases()
    references.find_all(key)
    for law in symmetries(key):
        solution_keeps(key, law)
    if key.task.laws:
        output_fields(key)
    if not key.task.agreement:
        solution_dependencies(key)
    return key.facts
