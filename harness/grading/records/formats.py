"""A class's marks as JSON and as CSV, and one student's as Gradescope's results.

A mark ``is_not_marked`` if the machine could not run the work. It ``lacks_score`` in that case, and
also while the teacher has yet to mark the task by hand.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gnncheck.files import json_text
from gnncheck.grading.assignment.tasks import FORMAT, Assignment
from gnncheck.grading.intake.names import composed
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.records.spreadsheets import sheet_text
from gnncheck.text import spreadsheet_text


def marks_json(assignment: Assignment, results: Sequence[StudentMarks], is_complete: bool) -> str:
    return json_text(
        {
            "format": FORMAT,
            "assignment": assignment.title,
            "complete": is_complete,
            "submissions": [result.to_dict() for result in results],
        }
    )


def stored_scores(path: Path) -> dict[str, float]:
    """Each student's score in an earlier run's JSON file. Empty if the file is anything else.

    The names are in Unicode's composed form (NFC).
    """
    try:
        if not path.is_file():
            return {}
        submissions = json.loads(path.read_bytes())["submissions"]
        scored = [each for each in submissions if each["score"] is not None]
        return {composed(each["name"]): float(each["score"]) for each in scored}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def marks_csv(assignment: Assignment, results: Mapping[str, StudentMarks | None]) -> str:
    """The marks as CSV, with one row per student. A result of None is "not marked yet".

    A task's cell is empty while it has no score. So is the total, if a task could not be run.
    """
    score_headings = ["score", "max_score", *assignment.points]
    rows = [["name", *score_headings, "remarks"]]
    for name, result in results.items():
        if result is None:
            no_scores = [""] * len(score_headings)
            rows.append([name, *no_scores, "not marked yet"])
        else:
            totals = [result.shown_score if result.has_score else "", f"{result.max_score:g}"]
            scores = ["" if mark.lacks_score else mark.shown_score for mark in result.tasks]
            rows.append([name, *totals, *scores, "; ".join(result.remarks)])
    return sheet_text([spreadsheet_text(cell) for cell in row] for row in rows)


def gradescope_json(result: StudentMarks) -> str:
    """Gradescope's results.json."""
    summary = f"{result.score:g} of {result.max_score:g} points."
    if not result.has_score:  # Gradescope shows no results at all that lack a score.
        marked = sum(mark.max_score for mark in result.tasks if not mark.is_not_marked)
        summary = (
            f"NOT FULLY MARKED: {result.score:g} of the {marked:g} points that could be marked. "
            "Hand it in again, or ask your teacher to run the autograder again."
        )
    tests = [_gradescope_test(number, mark) for number, mark in enumerate(result.tasks, 1)]
    return json_text(
        {
            "score": result.score,
            "output": "\n".join([summary, *result.remarks]),
            "output_format": "text",
            "stdout_visibility": "hidden",
            "extra_data": {"protections": result.protections},
            "tests": tests,
        }
    )


def _gradescope_test(number: int, mark: Mark) -> dict[str, Any]:
    test = {
        "name": mark.task,
        "number": str(number),
        "score": mark.score,
        "max_score": mark.max_score,
        "output": mark.feedback,
        "output_format": "text",
        "visibility": "visible",
    }
    if mark.is_not_marked:
        test["name"] = f"{mark.task} (not marked)"
        del test["score"], test["max_score"]
    if not mark.lacks_score:
        test["status"] = "passed" if mark.score == mark.max_score else "failed"
    return test
