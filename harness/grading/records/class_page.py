"""The teacher's page for a whole class: its marks at a glance, and its answers to review.

The page's scripts, in ``pages/static``, collect the teacher's marks and save the overrides file.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.groups import Group, Member, groups_by_task
from gnncheck.grading.records.marks import StudentMarks, common_mistakes
from gnncheck.grading.records.overrides import Overrides, override_rows
from gnncheck.pages import render

#: The number of bars in the histogram of scores.
_BANDS = 10


def class_page(
    path: Path,
    assignment: Assignment,
    submissions: Sequence[Submission],
    results: Sequence[StudentMarks],
    overrides: Overrides,
    links: Mapping[str, str],
) -> str:
    """The HTML to write to ``path``. ``links`` lead from a student's name to their own page."""
    scores = [result.score for result in results if result.has_score]
    marks_by_task = defaultdict(list)
    for result in results:
        for mark in result.tasks:
            marks_by_task[mark.task].append(mark)

    groups = groups_by_task(assignment, submissions, results)
    which_class = f"{path.resolve()} {assignment.title}"
    return render(
        "class.html",
        assignment=assignment,
        results=results,
        mean=round(mean(scores), 2) if scores else None,
        median=round(median(scores), 2) if scores else None,
        bands=_histogram(scores, assignment.max_score),
        marks=marks_by_task,
        mistakes=common_mistakes(results),
        links=links,
        groups=groups,
        for_scripts={
            "groups": [_plain(group, which_class) for each in groups.values() for group in each],
            "overrides": override_rows(overrides),
        },
    )


def _histogram(scores: Sequence[float], max_score: float) -> list[int]:
    """How many scores lie in each band. Full marks count in the last."""
    counts = [0] * _BANDS
    for score in scores:
        # Without rounding, float error could put a score on a band's edge into the band below.
        band = int(round(_BANDS * score / max_score, 6))
        counts[min(band, _BANDS - 1)] += 1
    return counts


def _plain(group: Group, which_class: str) -> dict[str, Any]:
    """What the scripts need to know of a group."""
    members = [
        {
            "name": member.student.name,
            "key": _key(member, which_class),
            "needsReview": member.needs_review,
        }
        for member in group.members
    ]
    mark = group.first.mark
    computed = group.first.computed
    return {"task": mark.task, "points": mark.max_score, "computed": computed, "members": members}


def _key(member: Member, which_class: str) -> str:
    """The name under which the browser keeps the teacher's mark for one answer.

    All pages on a disk may share one storage. So the name changes with the class, with the answer
    and with gnncheck's mark for it, and a mark is never shown beside work that it was not given to.
    """
    mark = member.mark
    answer = member.student.name, mark.task, mark.max_score, member.work
    described = ascii((which_class, answer, member.computed, mark.behaviour))
    return hashlib.sha256(described.encode()).hexdigest()[:32]
