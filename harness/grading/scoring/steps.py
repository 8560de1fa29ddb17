"""Compares the steps of a student's equation with those of the solution's.

A *step* is one ingredient of an equation, such as "applies ReLU". ``running/describing.py`` reads
them where the code runs. The *key* holds the task and its solution.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.records.marks import WorkEquation
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.describing import CONSTANT_FACTOR, Describe
from gnncheck.sandbox.channel import message_text
from gnncheck.text import printable

#: Equations that differ in more steps than this are unlike, and no one step is to blame.
_MOST_STEPS = 4
#: At most this many lines are named for one step.
_MOST_PLACES = 2
#: The text of an equation is cut off after this many characters.
_MOST_CHARACTERS = 20_000


class Step(NamedTuple):
    """One ingredient of an equation.

    Attributes:
        words: what the step does, such as "applies ReLU".
        kind: a vaguer name, such as "an activation", which does not give the solution away.
        place: where the step is, such as "line 9: `x = x.relu()`", or "" if that is unknown.
    """

    words: str
    kind: str
    place: str


class Description(NamedTuple):
    """An equation and its steps. ``steps`` is None if a part of it could not be read."""

    equation: WorkEquation | None = None
    steps: list[Step] | None = None

    @classmethod
    def of(cls, answer: Answer) -> "Description":
        """From what ``Describe`` gave, which is not trusted."""
        found = answer.value
        if found is None:
            return cls()
        text = "\n".join(map(printable, found["text"][:_MOST_CHARACTERS].splitlines()))
        equation = WorkEquation(text, str(found["mathml"]))
        if found["steps"] is None:
            return cls(equation)
        return cls(equation, [Step(*map(message_text, step)) for step in found["steps"]])


def work_description(key: Key, work: Work, case: TaskCase) -> Description:
    return Description.of(work.examine(case, _examination(key)))


def solution_description(key: Key, case: TaskCase) -> Description:
    """The solution's equation and steps.

    What the key caches also goes into the file with which students practise. So the key caches the
    equation only if the teacher lets students see it.
    """
    if key.task.show_equation:
        name = f"equation of case {key.cases.probe_per_combination.index(case)}"
        return Description.of(key.cached_examination(name, case, _examination(key)))
    return _hidden_description(key, case)


@lru_cache(maxsize=32)
def _hidden_description(key: Key, case: TaskCase) -> Description:
    return Description.of(key.expected.examine(case, _examination(key)))


def _examination(key: Key) -> Describe:
    # Only an edge list says which way an edge runs. In a matrix, that is a convention.
    is_directed = key.task.directed or bool(key.task.domain.get("directed"))
    return Describe(is_directed and key.signature.takes("edge_index"))


def differ_under_any_weights(own: Sequence[Step], wanted: Sequence[Step]) -> bool:
    """Whether one equation takes a step that the other never does.

    Constant factors do not count, since other weights could make up for them. Nor does how often a
    step is taken: one ReLU of two joined halves is a ReLU of each.
    """
    mine = {step.words for step in own if step.kind != CONSTANT_FACTOR}
    theirs = {step.words for step in wanted if step.kind != CONSTANT_FACTOR}
    return mine != theirs


def differing_steps(own: Sequence[Step], wanted: Sequence[Step], shows_solution: bool) -> list[str]:
    """A phrase for each step that the two do not take equally often, if those are few.

    A step that only the solution takes is named if ``shows_solution``. Otherwise its kind is.
    """
    mine = Counter(step.words for step in own)
    theirs = Counter(step.words for step in wanted)
    kinds = {step.words: step.kind for step in (*own, *wanted)}
    differing = [words for words in kinds if mine[words] != theirs[words]]
    if len(differing) > _MOST_STEPS:
        return []

    kinds_in_excess = {kinds[words] for words in differing if mine[words] > theirs[words]}
    phrases = []
    for words in differing:
        yours = f"yours {words}{_places_of(words, own)}"
        if not theirs[words]:
            phrases.append(f"{yours}, and the solution does not")
        elif mine[words]:
            how_often = "more" if mine[words] > theirs[words] else "less"
            phrases.append(f"{yours} {how_often} often than the solution")
        elif shows_solution:
            phrases.append(f"the solution {words}, and yours does not")
        elif kinds[words] not in kinds_in_excess:  # Else yours has a wrong one in its place.
            phrases.append(f"yours lacks {kinds[words]}")
    return list(dict.fromkeys(phrases))


def _places_of(words: str, steps: Sequence[Step]) -> str:
    """The first few places of a step, in brackets. Empty if none is known."""
    places = dict.fromkeys(step.place for step in steps if step.words == words and step.place)
    if not places:
        return ""
    return f" ({'; '.join(list(places)[:_MOST_PLACES])})"
