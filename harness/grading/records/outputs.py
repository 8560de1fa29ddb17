"""Writes a class's marks: JSON, CSV, pages for students and teacher, and Gradescope's results."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gnncheck.files import json_text, require_writable
from gnncheck.grading.assignment import FORMAT, Assignment
from gnncheck.grading.intake.names import composed
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.marks import Result
from gnncheck.grading.records.spreadsheets import sheet_text
from gnncheck.grading.records.storing import Store, earlier_folder, is_stream
from gnncheck.grading.records.student_pages import page_names, student_page
from gnncheck.reference.errors import InputError
from gnncheck.text import printable, spreadsheet_text

#: Files for the whole class are rewritten as marks come, in at most this share of the time.
_WRITING_SHARE = 0.02


@dataclass(frozen=True)
class Destinations:
    """Where each kind of result goes. ``html`` is a folder."""

    json: Path | None = None
    csv: Path | None = None
    html: Path | None = None
    gradescope: Path | None = None
    class_page: Path | None = None

    def __post_init__(self) -> None:
        a_page = self.html / "page" if self.html else None
        require_writable(self.json, self.csv, self.gradescope, self.class_page, a_page)
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise InputError("two kinds of result cannot be written to the same path")

    @property
    def paths(self) -> list[Path]:
        return [path for path in vars(self).values() if path is not None]

    @property
    def journal(self) -> Path | None:
        """Beside the first result that is a real file or folder, and no device or pipe."""
        real = (path.resolve() for path in self.paths if not is_stream(path))
        return next((path.with_name(f".{path.name}.resume") for path in real), None)

    @property
    def touched(self) -> list[Path]:
        """The results, and the folders that go with them."""
        paths = [*self.paths, *map(earlier_folder, self.paths), self.journal]
        return [path.resolve() for path in paths if path]


class Outputs:
    """Takes results in any order. Files from before stay as they are until all have come."""

    def __init__(
        self,
        assignment: Assignment,
        submissions: Sequence[Submission],
        to: Destinations,
        gradebook: Gradebook | None = None,
    ) -> None:
        if to.gradescope and len(submissions) != 1:
            raise InputError(f"--gradescope takes one submission, and there are {len(submissions)}")
        self._assignment, self._submissions = assignment, submissions
        self._to, self._gradebook = to, gradebook
        self._store = Store(to.journal / "written" if to.journal else None)
        names = [submission.name for submission in submissions]
        self._page_names = page_names(names, to.class_page)
        self._pages: dict[Path, str] = {}
        self._results: dict[int, Result] = {}
        self._next_draft = 0.0

    @property
    def results(self) -> list[Result]:
        return [self._results[place] for place in sorted(self._results)]

    def add(self, place: int, result: Result) -> None:
        self._results[place] = result
        if self._to.html:
            page = self._to.html / self._page_names[place]
            self._pages[page] = student_page(self._assignment, result)
            self._store.draft(page, self._pages[page])
        if (start := time.monotonic()) >= self._next_draft:
            self.draft()
            self._next_draft = start + (time.monotonic() - start) / _WRITING_SHARE

    def draft(self) -> None:
        """Write the marks so far. A platform's gradebook waits, or half of it might be imported."""
        if not self._results or self._complete:
            return
        if self._to.json:
            self._store.draft(self._to.json, self._json())
        if self._to.csv and not self._gradebook:
            self._store.draft(self._to.csv, self._csv())

    def finish(self) -> list[str]:
        """Write every result. Gives what the teacher should know about the files."""
        to, notes = self._to, []
        files: dict[Path, str] = {}
        if to.json:
            files[to.json] = self._json()
            notes += [f"{to.json}: {change}." for change in _changes(to.json, self.results)]
        if to.csv and self._gradebook:
            files[to.csv], remarks = self._gradebook.filled(self._submissions, self.results)
            notes += [f"{to.csv}: {printable(remark)}." for remark in remarks]
        elif to.csv:
            files[to.csv] = self._csv()
        if to.gradescope:
            files[to.gradescope] = json_text(gradescope_results(self.results[0]))
        if to.class_page:
            files[to.class_page] = self._class_page(to.class_page)
        for path in to.paths:
            contents = self._pages if path == to.html else {path: files[path]}
            if kept := self._store.finish(path, contents):
                notes.append(f"{path} has been replaced. What it held before is kept in {kept}.")
        return notes

    @property
    def _complete(self) -> bool:
        return len(self._results) == len(self._submissions)

    def _json(self) -> str:
        header = {"format": FORMAT, "assignment": self._assignment.title}
        submissions = [result.to_dict() for result in self.results]
        return json_text({**header, "complete": self._complete, "submissions": submissions})

    def _csv(self) -> str:
        tasks = list(self._assignment.points)
        rows = [["name", "score", "max_score", *tasks, "remarks"]]
        for place, submission in enumerate(self._submissions):
            if (result := self._results.get(place)) is None:
                rows.append([submission.name, *[""] * (2 + len(tasks)), "not marked yet"])
            else:
                totals = [f"{result.score:g}", f"{result.max_score:g}"]
                scores = ["" if mark.is_waiting else mark.shown_score for mark in result.tasks]
                rows.append([submission.name, *totals, *scores, "; ".join(result.remarks)])
        return sheet_text([spreadsheet_text(cell) for cell in row] for row in rows)

    def _class_page(self, path: Path) -> str:
        from gnncheck.grading.records.class_page import class_page

        links = {}
        if self._to.html:
            folder = Path(os.path.relpath(self._to.html, path.parent))
            for result, page in zip(self.results, self._page_names, strict=True):
                links[result.name] = quote((folder / page).as_posix())
        return class_page(self._assignment, self._submissions, self.results, links)


def _changes(path: Path, results: Sequence[Result]) -> list[str]:
    """How the scores differ from those that an earlier run left in a JSON file."""
    before = {}
    # It may be any file at all, and is kept either way.
    with suppress(OSError, ValueError, LookupError, TypeError):
        if path.is_file():
            stored = json.loads(path.read_bytes())["submissions"]
            before = {composed(each["name"]): float(each["score"]) for each in stored}
    return [
        f"{result.name} had {before[result.name]:g}, and now has {result.score:g}"
        for result in results
        if before.get(result.name, result.score) != result.score
    ]


def gradescope_results(result: Result) -> dict[str, Any]:
    """The contents of Gradescope's results.json."""
    tests = [
        {
            "name": mark.task,
            "number": str(number),
            "score": mark.score,
            "max_score": mark.max_score,
            "status": "passed" if mark.score == mark.max_score else "failed",
            "output": mark.feedback,
            "output_format": "text",
            "visibility": "visible",
        }
        for number, mark in enumerate(result.tasks, 1)
    ]
    for test, mark in zip(tests, result.tasks, strict=True):
        if mark.is_waiting:
            del test["status"]
    return {
        "score": result.score,
        "output": "\n".join([f"{result.score:g} of {result.max_score:g} points.", *result.remarks]),
        "output_format": "text",
        "stdout_visibility": "hidden",
        "extra_data": {"protections": result.protections},
        "tests": tests,
    }
