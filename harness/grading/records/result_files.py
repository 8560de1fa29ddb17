"""Writes the files of a run: drafts as the marks come, and all of them at its end."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records import formats
from gnncheck.grading.records.destinations import Destinations
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.grading.records.overrides import Overrides
from gnncheck.grading.records.storing import Store
from gnncheck.grading.records.student_pages import page_names, student_page
from gnncheck.reference.errors import InputError
from gnncheck.text import printable

#: The JSON and CSV drafts are rewritten whole as marks arrive. That is slow for a large class, so
#: the rewrites are spaced out to take at most this share of the run's time.
_WRITING_SHARE = 0.02


class ResultFiles:
    """Collects students' results in any order, and writes them to the destinations.

    An earlier run's files stay as they are until ``finish`` is called.

    Attributes:
        assignment: the caller replaces this once the assignment holds the notebook cells that
            students started from. The teacher's page leaves those cells out of their work.
    """

    def __init__(
        self,
        assignment: Assignment,
        submissions: Sequence[Submission],
        destinations: Destinations,
        gradebook: Gradebook | None,
        overrides: Overrides,
    ) -> None:
        if destinations.gradescope and len(submissions) != 1:
            raise InputError(f"--gradescope takes one submission, and there are {len(submissions)}")
        self.assignment = assignment
        self._submissions = submissions
        self._to = destinations
        self._gradebook = gradebook
        self._overrides = overrides

        journal = destinations.journal  # The hidden folder from which an interrupted run resumes.
        self._store = Store(drafts=journal / "written" if journal else None)
        names = [submission.name for submission in submissions]
        self._page_names = dict(zip(names, page_names(names), strict=True))
        self._pages: dict[Path, str] = {}
        self._results: dict[str, StudentMarks | None] = dict.fromkeys(names)
        self._next_draft_time = 0.0

    @property
    def results(self) -> list[StudentMarks]:
        """The results that have arrived so far, in the order of the submissions."""
        return [result for result in self._results.values() if result is not None]

    def add(self, result: StudentMarks) -> None:
        self._results[result.name] = result
        if self._to.html:
            page = self._to.html / self._page_names[result.name]
            self._pages[page] = student_page(self.assignment, result)
            self._store.draft(page, self._pages[page])

        start = time.monotonic()
        if start >= self._next_draft_time:
            self.draft()
            seconds_taken = time.monotonic() - start
            self._next_draft_time = start + seconds_taken / _WRITING_SHARE

    def draft(self) -> None:
        """Write the marks so far as JSON and CSV.

        A platform's gradebook gets no draft, since the teacher might import it half filled.
        """
        results = self.results
        is_under_way = 0 < len(results) < len(self._submissions)
        if not is_under_way:
            return
        if self._to.json:
            text = formats.marks_json(self.assignment, results, is_complete=False)
            self._store.draft(self._to.json, text)
        if self._to.csv and not self._gradebook:
            self._store.draft(self._to.csv, formats.marks_csv(self.assignment, self._results))

    def finish(self) -> list[str]:
        """Write the final files, and return notes for the teacher, such as on changed scores."""
        to, results = self._to, self.results
        texts: dict[Path, str] = {}
        notes = []
        if to.json:
            texts[to.json] = formats.marks_json(self.assignment, results, is_complete=True)
            notes += [f"{to.json}: {change}." for change in _changed_scores(to.json, results)]
        if to.csv and self._gradebook:
            texts[to.csv], on_import = self._gradebook.filled(self._submissions, results)
            notes += [f"{to.csv}: {printable(note)}." for note in on_import]
        elif to.csv:
            texts[to.csv] = formats.marks_csv(self.assignment, self._results)
        if to.gradescope:
            texts[to.gradescope] = formats.gradescope_json(results[0])
        if to.class_page:
            texts[to.class_page] = self._class_page(to.class_page)

        for path in to.paths:
            files = self._pages if path == to.html else {path: texts[path]}
            if kept := self._store.finish(path, files):
                notes.append(f"{path} has been replaced. What it held before is kept in {kept}.")
        return notes

    def _class_page(self, path: Path) -> str:
        from gnncheck.grading.records.class_page import class_page

        links = {}
        if self._to.html:
            folder = Path(os.path.relpath(self._to.html, path.parent))
            for name, page in self._page_names.items():
                links[name] = quote((folder / page).as_posix())
        return class_page(
            path, self.assignment, self._submissions, self.results, self._overrides, links
        )


def _score_in_words(result: StudentMarks) -> str:
    return result.shown_score if result.has_score else "a task that is not marked"


def _changed_scores(path: Path, results: Sequence[StudentMarks]) -> list[str]:
    """How the scores differ from those that an earlier run left in a JSON file."""
    before = formats.stored_scores(path)
    return [
        f"{result.name} had {before[result.name]:g}, and now has {_score_in_words(result)}"
        for result in results
        if result.name in before and (before[result.name] != result.score or not result.has_score)
    ]
