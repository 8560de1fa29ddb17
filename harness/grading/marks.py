"""Marks as plain values: the one source of the table, JSON, CSV, pages and Gradescope's results."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from textwrap import indent
from typing import Any

from gnncheck.grading.assignment import Assignment


@dataclass
class Example:
    """An input on which the work goes wrong. It has no results if the work stopped there."""

    graphs: list[dict[str, Any]]
    code: str
    expected: str | None = None
    actual: str | None = None


@dataclass
class Mark:
    """The result of one task.

    Attributes:
        laws: whether each law held.
        review: why a teacher should look at it, if at all.
    """

    task: str
    score: float
    max_score: float
    summary: str = ""
    mistakes: list[str] = field(default_factory=list)
    laws: dict[str, bool] = field(default_factory=dict)
    review: list[str] = field(default_factory=list)
    example: Example | None = None

    @property
    def broken_laws(self) -> list[str]:
        return [law for law, held in self.laws.items() if not held]

    @property
    def feedback(self) -> str:
        lines = [self.summary, *(f"Likely mistake: {why}." for why in self.mistakes), *self.review]
        if self.broken_laws:
            lines.append(f"Laws broken: {', '.join(self.broken_laws)}.")
        if example := self.example:
            heading = "It stopped on" if example.expected is None else "The smallest failing input"
            lines += [f"{heading}:", indent(example.code, "    ")]
            if example.expected is not None:
                lines += [f"Expected: {example.expected}", f"Actual:   {example.actual}"]
        return "\n".join(lines)


@dataclass
class Result:
    """One student's marks.

    Attributes:
        problem: why nothing could be marked, if so.
        unread: why some of the files were left out, where others could be marked.
        protections: which protections held while the code ran. Empty if none ran.
    """

    name: str
    tasks: list[Mark]
    late: bool = False
    problem: str | None = None
    protections: dict[str, Any] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    @classmethod
    def unmarked(cls, name: str, assignment: Assignment, problem: str) -> "Result":
        tasks = [Mark(t.name, 0, t.points, f"No marks: {problem}.") for t in assignment.tasks]
        return cls(name, tasks, problem=problem)

    @property
    def score(self) -> float:
        return round(sum(mark.score for mark in self.tasks), 2)

    @property
    def max_score(self) -> float:
        return round(sum(mark.max_score for mark in self.tasks), 2)

    @property
    def remarks(self) -> list[str]:
        """What the teacher should know at a glance."""
        flagged = [f"review {mark.task}" for mark in self.tasks if mark.review]
        return [*["late"] * self.late, *filter(None, [self.problem]), *self.unread, *flagged]

    def to_dict(self) -> dict[str, Any]:
        tasks = [{**asdict(mark), "feedback": mark.feedback} for mark in self.tasks]
        scores = {"score": self.score, "max_score": self.max_score}
        return {"name": self.name, **scores, **vars(self), "tasks": tasks}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Result":
        tasks = []
        for task in stored["tasks"]:
            fields = {name: value for name, value in task.items() if name != "feedback"}
            fields["example"] = fields["example"] and Example(**fields["example"])
            tasks.append(Mark(**fields))
        return cls(stored["name"], tasks, protections=stored["protections"])
