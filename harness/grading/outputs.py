"""Writes a class's marks: JSON, a gradebook, a page for each student and Gradescope's results."""

import csv
import io
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnncheck.files import require_writable, write_file, write_json
from gnncheck.grading.assignment import FORMAT, Assignment
from gnncheck.grading.marks import Result
from gnncheck.reference.errors import InputError
from gnncheck.text import spreadsheet_text

#: Files for the whole class are rewritten as marks come, in at most this share of the time.
_WRITING_SHARE = 0.02


@dataclass(frozen=True)
class Destinations:
    json: Path | None = None
    csv: Path | None = None
    html: Path | None = None
    gradescope: Path | None = None

    def __post_init__(self) -> None:
        require_writable(self.json, self.csv, self.gradescope, self.html and self.html / "page")
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise InputError("two kinds of result cannot be written to the same path")

    @property
    def paths(self) -> list[Path]:
        return [path for path in vars(self).values() if path is not None]

    @property
    def journal(self) -> Path | None:
        """Beside the first result that is a real file or folder, and no device or pipe."""
        real = (p.resolve() for p in self.paths if p.is_file() or p.is_dir() or not p.exists())
        return next((path.with_name(f".{path.name}.resume") for path in real), None)


class Gradebook:
    """Takes results in any order, and keeps the files up to date."""

    def __init__(self, assignment: Assignment, names: Sequence[str], to: Destinations) -> None:
        if to.gradescope and len(names) != 1:
            raise InputError(f"--gradescope takes one submission, and there are {len(names)}")
        self._assignment, self._names, self._to = assignment, names, to
        self._pages = _page_names(names)
        self._results: dict[int, Result] = {}
        self._next_write = 0.0

    @property
    def results(self) -> list[Result]:
        return [self._results[place] for place in sorted(self._results)]

    def add(self, place: int, result: Result) -> None:
        self._results[place] = result
        if self._to.html:
            write_file(self._to.html / self._pages[place], _page(self._assignment, result))
        if self._to.gradescope:
            write_json(self._to.gradescope, gradescope_results(result))
        if (start := time.monotonic()) >= self._next_write and not self._complete:
            self._write()
            self._next_write = start + (time.monotonic() - start) / _WRITING_SHARE

    def close(self) -> None:
        """Write all that has come in. If nothing has, earlier files stay as they are."""
        if self._results:
            self._write()

    def _write(self) -> None:
        def wanted(path: Path) -> bool:  # What went down a pipe cannot be replaced.
            return self._complete or path.is_file() or not path.exists()

        if self._to.json and wanted(self._to.json):
            header = {"format": FORMAT, "assignment": self._assignment.title}
            submissions = [result.to_dict() for result in self.results]
            write_json(
                self._to.json, {**header, "complete": self._complete, "submissions": submissions}
            )
        if self._to.csv and wanted(self._to.csv):
            write_file(self._to.csv, self._csv())

    @property
    def _complete(self) -> bool:
        return len(self._results) == len(self._names)

    def _csv(self) -> str:
        tasks = [task.name for task in self._assignment.tasks]
        rows: list[list[Any]] = [["name", "score", "max_score", *tasks, "remarks"]]
        for place, name in enumerate(self._names):
            if (result := self._results.get(place)) is None:
                rows.append([name, *[""] * (2 + len(tasks)), "not marked yet"])
            else:
                scores = [result.score, result.max_score, *(mark.score for mark in result.tasks)]
                rows.append([name, *(f"{score:g}" for score in scores), "; ".join(result.remarks)])
        text = io.StringIO()
        csv.writer(text).writerows(map(spreadsheet_text, row) for row in rows)
        # Excel needs the byte order mark to read other letters, and some importers trip on it.
        return text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue()


def gradescope_results(result: Result) -> dict[str, Any]:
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
    return {
        "score": result.score,
        "output": "\n".join([f"{result.score:g} of {result.max_score:g} points.", *result.remarks]),
        "output_format": "text",
        "stdout_visibility": "hidden",
        "extra_data": {"protections": result.protections},
        "tests": tests,
    }


def _page(assignment: Assignment, result: Result) -> str:
    from gnncheck.pages import render
    from gnncheck.reference.graphs.graph import Graph

    return render("marks.html", title=assignment.title, result=result, to_graph=Graph.from_dict)


def _page_names(names: Sequence[str]) -> list[str]:
    """Safe file names that differ even where the file system ignores case."""
    taken: set[str] = set()
    pages = []
    for place, name in enumerate(names, 1):
        page = re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:60] or "student"
        while page.casefold() in taken:
            page += f"-{place}"
        taken.add(page.casefold())
        pages.append(f"{page}.html")
    return pages
