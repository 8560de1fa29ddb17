"""Sorts a class's answers to each task into groups, which the teacher can mark at once."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.records.shown_work import ShownWork


@dataclass(frozen=True)
class Member:
    """One student's answer to a task. ``work`` is what they wrote, by their files' names."""

    student: StudentMarks
    mark: Mark
    work: Mapping[str, str]

    @property
    def computed(self) -> float | None:
        """gnncheck's own score, whatever the teacher has set. None if it gave none."""
        mark = self.mark
        if mark.by_hand or mark.not_marked is not None:
            return None
        if mark.is_set:  # The teacher's score has taken the place of gnncheck's.
            return mark.computed_score
        return mark.score

    @property
    def is_flagged(self) -> bool:
        return bool(self.mark.review) and not self.mark.by_hand

    @property
    def lacks_code(self) -> bool:
        """Whether no code of this student's could be read, and the teacher has not settled that."""
        return self.student.problem is not None and not self.student.is_final

    @property
    def needs_review(self) -> bool:
        return self.is_flagged or self.mark.lacks_score or self.lacks_code


@dataclass(frozen=True)
class Group:
    """Answers to one task that behave alike and got one score. Flagged members come first."""

    members: Sequence[Member]

    @property
    def first(self) -> Member:
        return self.members[0]

    @property
    def gist(self) -> str:
        """A line by which to know the group."""
        mark = self.first.mark
        if mark.by_hand:
            return self.first.student.name
        return mark.not_marked or next(iter(mark.mistakes), mark.summary)

    @property
    def flag(self) -> str:
        """Why the teacher should look at it, in a word or two. Empty if nothing says so."""
        if any(member.mark.is_not_marked for member in self.members):
            return "not marked"
        if any(member.mark.by_hand and not member.mark.is_set for member in self.members):
            return "by hand"
        if any(member.lacks_code for member in self.members):
            return "no code"
        return "flagged" if self.first.is_flagged else ""


def groups_by_task(
    assignment: Assignment, submissions: Sequence[Submission], results: Sequence[StudentMarks]
) -> dict[str, list[Group]]:
    """Each task's groups, the largest first."""
    # For each task, the name of the function or class that it asks for, if it asks for code.
    defines: dict[str, str | None] = {task.name: task.defines for task in assignment.tasks}
    defines |= {task.name: task.defines for task in assignment.hand_marked_tasks}

    alike: dict[Hashable, list[Member]] = defaultdict(list)
    for submission, result in zip(submissions, results, strict=True):
        work = ShownWork(submission, assignment.starter_cells)
        for mark in result.tasks:
            member = Member(result, mark, work.behind(mark, defines[mark.task]))
            alike[mark.task, member.computed, _likeness(member)].append(member)

    groups: dict[str, list[Group]] = {task: [] for task in assignment.points}
    for members in sorted(alike.values(), key=len, reverse=True):
        flagged_first = sorted(members, key=lambda member: not member.is_flagged)
        groups[members[0].mark.task].append(Group(flagged_first))
    return groups


def _likeness(member: Member) -> Hashable:
    """A value that is equal for the members of a group.

    That is a digest of the answers that the code gave, if there is one. Otherwise unflagged full
    marks are alike, and so is the very same text.
    """
    mark = member.mark
    if mark.behaviour and member.computed is not None:
        return "behaviour", mark.behaviour
    if member.computed == mark.max_score and not mark.review:
        return "right"
    if member.work:
        return "text", tuple(member.work.values()), mark.summary
    return "alone", member.student.name
