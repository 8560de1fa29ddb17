"""Marks as plain values: the one source of the table, JSON, CSV, pages and Gradescope's results."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from textwrap import indent
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from gnncheck.grading.assignment.tasks import Assignment

if TYPE_CHECKING:
    from gnncheck.reference.graphs.graph import Graph


@dataclass
class FailingInput:
    """An input on which the student's code goes wrong.

    Attributes:
        graphs: the input's graphs, to draw, in the form of ``Graph.to_dict``.
        code: Python that builds the input and makes the call.
        expected, actual: the solution's result and the student's, as text. Both are None if the
            student's code was stopped on this input, as by the time limit.
        weights: the lines of ``code`` that set weights.
    """

    graphs: list[dict[str, Any]]
    code: str
    expected: str | None = None
    actual: str | None = None
    weights: str = ""

    def code_without_weights(self, note: str) -> str:
        """The code with a note in place of the weights."""
        if not self.weights:
            return self.code
        return self.code.replace(self.weights, f"# {note}")

    def as_text(self, with_weights: bool) -> str:
        code = self.code
        if not with_weights:
            code = self.code_without_weights("The weights are in --html and --json.")
        code = indent(code, "    ")
        if self.expected is None:
            return f"It stopped on:\n{code}"
        results = f"Expected: {self.expected}\nActual:   {self.actual}"
        return f"The smallest failing input:\n{code}\n{results}"

    def as_graphs(self) -> list["Graph"]:
        # Imported late, so that NumPy is loaded only if a page is drawn.
        from gnncheck.reference.graphs.graph import Graph

        return [Graph.from_dict(graph) for graph in self.graphs]


@dataclass
class WorkEquation:
    """What a student's work computes. It comes from their process, so neither part is trusted.

    Attributes:
        text: the lines and their legend, as ``str`` gives an ``Equation``.
        mathml: the lines as one ``math`` element, as ``Equation._mathml`` gives them, or "".
            A page typesets it only through ``safe_mathml``, and otherwise shows the text.
    """

    text: str
    mathml: str = ""


@dataclass
class Mark:
    """The score and feedback for one task.

    Attributes:
        mistakes: a description of each known mistake that the work seems to make.
        laws: whether each law held.
        statements: what each broken law says.
        review: the reasons why a teacher should look at the work, if any.
        by_hand: whether the task is one that the teacher marks.
        computed_score: gnncheck's score, if the teacher has overridden it. Otherwise None.
        comment: the teacher's comment.
        not_marked: why the machine could not run the work, if so. The score then means nothing
            until the teacher sets it.
        behaviour: a digest that is equal for answers to this task that behave alike, or "".
        code: what the student wrote for the task, or "".
        equation: what that code computes, if it could be read.
        solution_equation: what the solution computes, if the task has ``show_equation``.
    """

    task: str
    score: float
    max_score: float
    summary: str = ""
    mistakes: list[str] = field(default_factory=list)
    laws: dict[str, bool] = field(default_factory=dict)
    review: list[str] = field(default_factory=list)
    example: FailingInput | None = None
    by_hand: bool = False
    computed_score: float | None = None
    comment: str = ""
    statements: dict[str, str] = field(default_factory=dict)
    not_marked: str | None = None
    behaviour: str = ""
    code: str = ""
    equation: WorkEquation | None = None
    solution_equation: WorkEquation | None = None

    @classmethod
    def not_run(cls, task: str, max_score: float, reason: str) -> "Mark":
        """No mark, since the machine could not run the work. ``reason`` has no full stop."""
        return cls(task, 0, max_score, not_marked=reason)

    @property
    def is_set(self) -> bool:
        """Whether the teacher has set the score."""
        return self.computed_score is not None

    @property
    def lacks_score(self) -> bool:
        """Whether there is no score yet: it is to be marked by hand, or could not be run."""
        return self.is_not_marked or (self.by_hand and not self.is_set)

    @property
    def is_not_marked(self) -> bool:
        """Whether the machine could not run it, and the teacher has given no score in its place."""
        return self.not_marked is not None and not self.is_set

    @property
    def is_overruled(self) -> bool:
        """Whether the teacher gave full marks, so that gnncheck's feedback no longer applies."""
        return self.is_set and self.score == self.max_score

    @property
    def shown_score(self) -> str:
        return "-" if self.lacks_score else f"{self.score:g}"

    @property
    def outcome(self) -> str:
        return "not marked" if self.is_not_marked else f"{self.shown_score} of {self.max_score:g}"

    @property
    def why_not_marked(self) -> str:
        """A sentence for the student, or "" if there is a mark."""
        return f"Not marked: {self.not_marked}. This is not a zero." if self.is_not_marked else ""

    @property
    def teacher_says(self) -> list[str]:
        lines = []
        if self.is_set:
            lines.append("The teacher set this mark.")
        if self.comment:
            lines.append(self.comment)
        if self.is_set and self.summary and not self.is_overruled:
            lines.append("What follows is what gnncheck found before the teacher set the mark.")
        return lines

    def award(self, points: float) -> None:
        """Set the score, rounded down so that nearly full marks never show as full marks."""
        if points == self.max_score:
            self.score = self.max_score
        else:
            hundredths = math.floor(100 * points + 1e-6)  # 100 * 0.29 is just under 29.
            self.score = hundredths / 100

    def override(self, score: float) -> None:
        """Put the teacher's score in place of the computed one, which leaves nothing to review."""
        self.computed_score = self.score
        self.score = score
        self.review = []

    @property
    def broken_laws(self) -> list[str]:
        return [law for law, held in self.laws.items() if not held]

    @property
    def law_sentences(self) -> list[str]:
        """Each statement is worded as a requirement, since alone it would read as praise."""
        return [
            f"It breaks the law {law}, which requires that {text[:1].lower()}{text[1:]}"
            for law, text in self.statements.items()
        ]

    @property
    def equations(self) -> dict[str, str]:
        """The text of each equation that the student is shown, by its heading."""
        shown = {"Yours computes": self.equation, "The solution computes": self.solution_equation}
        return {heading: each.text for heading, each in shown.items() if each is not None}

    @property
    def feedback(self) -> str:
        """All that the student is told."""
        return self.as_text(with_weights=True)

    def as_text(self, with_weights: bool) -> str:
        """The feedback. A terminal has no room for the example's weights."""
        lines = self.teacher_says
        if self.is_overruled:
            return "\n".join(lines)
        if self.is_not_marked:
            lines.append(self.why_not_marked)
        lines += [f"Likely mistake: {why}." for why in self.mistakes]
        if self.summary:
            lines.append(self.summary)
        lines += [*self.law_sentences, *self.review]
        lines += [f"{heading}:\n{indent(text, '    ')}" for heading, text in self.equations.items()]
        if self.example:
            lines.append(self.example.as_text(with_weights))
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        score = None if self.is_not_marked else self.score
        return {**asdict(self), "score": score, "feedback": self.feedback}


@dataclass
class StudentMarks:
    """One student's marks.

    Attributes:
        tasks: a mark for each task.
        problem: why nothing could be marked, if so.
        unread: why some of the files were left out, where others could be marked.
        protections: which protections held while the code ran. Empty if none ran.
        late_penalty: the percentage that is taken off the sum of the marks.
        set_score: the final score, if the teacher set it.
        comment: the teacher's comment on the final score or on lateness.
    """

    name: str
    tasks: list[Mark]
    late: bool = False
    problem: str | None = None
    protections: dict[str, Any] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    late_penalty: float = 0
    set_score: float | None = None
    comment: str = ""

    @classmethod
    def all_zero(cls, name: str, assignment: Assignment, problem: str) -> "StudentMarks":
        """Zeros, for a submission that holds no code that can be read."""
        summary = f"No marks: {problem}."
        marks = [Mark(task.name, 0, task.points, summary) for task in assignment.tasks]
        return cls(name, marks, problem=problem)

    @classmethod
    def not_run(cls, name: str, assignment: Assignment, reason: str) -> "StudentMarks":
        """No marks, since the machine could not run any of the work."""
        marks = [Mark.not_run(task.name, task.points, reason) for task in assignment.tasks]
        return cls(name, marks)

    @property
    def has_score(self) -> bool:
        """False while the sum would count a task that the machine could not run as a zero."""
        return self.set_score is not None or not any(mark.is_not_marked for mark in self.tasks)

    @property
    def shown_score(self) -> str:
        return f"{self.score:g}" if self.has_score else "-"

    @property
    def score(self) -> float:
        if self.set_score is not None:
            return self.set_score
        earned = sum(mark.score for mark in self.tasks)
        return round(earned * (100 - self.late_penalty) / 100, 2)

    @property
    def max_score(self) -> float:
        return round(sum(mark.max_score for mark in self.tasks), 2)

    @property
    def is_final(self) -> bool:
        """Whether the score can go into a gradebook.

        It cannot while a task has no score yet. Nor can it if no code could be read, until the
        teacher has set the total or one of the computed marks.
        """
        if self.set_score is not None:
            return True
        if any(mark.lacks_score for mark in self.tasks):
            return False
        computed = [mark for mark in self.tasks if not mark.by_hand]
        lacks_code = bool(self.problem and computed)
        teacher_has_looked = any(mark.is_set for mark in computed)
        return teacher_has_looked or not lacks_code

    @property
    def needs_review(self) -> bool:
        """Whether the score rests on a mark that is still flagged."""
        return self.set_score is None and any(mark.review for mark in self.tasks)

    @property
    def adjustments(self) -> list[str]:
        """Remarks on lateness, and on why the score is not the sum of the marks."""
        if self.set_score is not None:
            return ["the teacher set the total"]
        if self.late_penalty:
            return [f"late, {self.late_penalty:g}% off"]
        return ["late"] if self.late else []

    @property
    def remarks(self) -> list[str]:
        """What the teacher should know at a glance."""
        remarks = self.adjustments
        if self.problem:
            remarks.append(self.problem)
        remarks += self.unread
        for mark in self.tasks:
            if mark.is_not_marked:
                remarks.append(f"{mark.task} not marked: {mark.not_marked}")
            elif mark.lacks_score:
                remarks.append(f"mark {mark.task} by hand")
            elif mark.review:
                remarks.append(f"review {mark.task}")
            elif mark.not_marked is not None:
                remarks.append(f"{mark.task} marked by the teacher")
            elif mark.is_set and not mark.by_hand:
                remarks.append(f"{mark.task} overridden, from {mark.computed_score:g}")
        return remarks

    def to_dict(self) -> dict[str, Any]:
        tasks = [mark.to_dict() for mark in self.tasks]
        scores = {"score": self.score if self.has_score else None, "max_score": self.max_score}
        return {"name": self.name, **scores, **vars(self), "tasks": tasks}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "StudentMarks":
        # The score of a task that is not marked is stored as null.
        tasks = [{**task, "score": task["score"] or 0} for task in stored["tasks"]]
        return msgspec.convert({**stored, "tasks": tasks}, cls)


class CommonMistake(NamedTuple):
    """A known mistake in one task, and the names of those who made it."""

    task: str
    why: str
    students: list[str]


def common_mistakes(results: Iterable[StudentMarks]) -> list[CommonMistake]:
    """The mistakes that were made, the most common first."""
    made = defaultdict(list)
    for result in results:
        for mark in result.tasks:
            if not mark.is_overruled:
                for why in mark.mistakes:
                    made[mark.task, why].append(result.name)
    mistakes = [CommonMistake(task, why, names) for (task, why), names in made.items()]
    return sorted(mistakes, key=lambda mistake: len(mistake.students), reverse=True)
