"""Keeps each student's finished marks until the run ends, so an interrupted run can resume."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gnncheck.files import write_json, writing
from gnncheck.grading.assignment import FORMAT, Assignment
from gnncheck.grading.installation import code_digest
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.loading.notebooks import Files
from gnncheck.sandbox.policy import Policy


@dataclass(frozen=True)
class Journal:
    """A folder of finished results, each named by a digest of everything that decided it.

    With no folder, it keeps nothing.
    """

    folder: Path | None
    assignment: Assignment
    policy: Policy

    @cached_property
    def _conditions(self) -> str:
        """Everything that decides a mark, apart from the submission itself."""
        return repr((self.assignment, self.policy.seconds, self.policy.megabytes, code_digest()))

    def digest(self, name: str, files: Files) -> str:
        described = json.dumps([self._conditions, name, files])
        return hashlib.sha256(described.encode()).hexdigest()

    def find(self, digest: str) -> StudentMarks | None:
        if self.folder is None:
            return None
        try:
            stored = json.loads((self.folder / digest).read_bytes())
            return StudentMarks.from_dict(stored) if stored["format"] == FORMAT else None
        except (OSError, ValueError, LookupError, TypeError):  # The work is marked again.
            return None

    def keep(self, digest: str, result: StudentMarks) -> None:
        """Keep a result, unless a task could not be run: the next run then tries again."""
        if self.folder is None or any(mark.not_marked is not None for mark in result.tasks):
            return
        with writing(self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(self.folder / digest, {"format": FORMAT, **result.to_dict()})

    def discard(self) -> None:
        if self.folder is not None and self.folder.exists():
            shutil.rmtree(self.folder)
