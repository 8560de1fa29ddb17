"""Keeps each student's computed marks on disk, so that no run marks the same work twice.

An interrupted run resumes from these marks. A run with new overrides from the teacher reuses them
too, and only applies the overrides.

The journal also keeps the outcome of the *rehearsal*. That is the step before marking which runs
the teacher's solution to set each task's limits on time and memory, and which makes the starter
notebook. A later run skips the rehearsal, and so marks under the very same limits.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gnncheck.files import write_json, writing
from gnncheck.grading.assignment.tasks import FORMAT, Assignment
from gnncheck.grading.installation import code_digest
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.loading.notebooks import Files
from gnncheck.sandbox.policy import Policy

#: The name of a file that gnncheck wrote into the journal's folder.
_DIGEST = re.compile("[0-9a-f]{64}")
#: What reading a missing or damaged entry raises.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


@dataclass(frozen=True)
class Journal:
    """A folder of finished results, each named by a digest of everything that decided it.

    With no folder, it keeps nothing. ``policy`` holds the default limits on time and memory.
    """

    folder: Path | None
    assignment: Assignment
    policy: Policy
    #: The names of the entries that this run has read or written.
    _in_use: set[str] = field(default_factory=set)

    @cached_property
    def _conditions(self) -> str:
        """Everything that decides a mark, apart from the submission itself."""
        return repr((self.assignment, self.policy.seconds, self.policy.megabytes, code_digest()))

    def digest(self, name: str, files: Files) -> str:
        """The name of the entry for one student's files."""
        described = json.dumps([self._conditions, name, files])
        return hashlib.sha256(described.encode()).hexdigest()

    def find(self, digest: str) -> StudentMarks | None:
        with suppress(*_UNREADABLE):  # The work is marked again.
            return StudentMarks.from_dict(self._read(digest))
        return None

    def keep(self, digest: str, result: StudentMarks) -> None:
        self._write(digest, result.to_dict())

    def find_rehearsed(self) -> Assignment | None:
        """The assignment as an earlier run's rehearsal left it, or None if there was none."""
        with suppress(*_UNREADABLE):
            stored = self._read(self._rehearsal_entry)
            tasks = []
            for task, limits in zip(self.assignment.tasks, stored["limits"], strict=True):
                seconds, megabytes = limits
                tasks.append(replace(task, seconds=seconds, megabytes=megabytes))
            cells = tuple(stored["starter_cells"])
            return replace(self.assignment, tasks=tuple(tasks), starter_cells=cells)
        return None

    def keep_rehearsed(self, rehearsed: Assignment) -> None:
        """Keep what the rehearsal added to the assignment: the limits, and the starter's cells."""
        limits = [(task.seconds, task.megabytes) for task in rehearsed.tasks]
        self._write(
            self._rehearsal_entry, {"limits": limits, "starter_cells": rehearsed.starter_cells}
        )

    def tidy(self) -> None:
        """After a finished run, remove the entries that it did not use.

        While a run is under way, ``ResultFiles`` writes drafts of the results, and notes their
        digests in a subfolder here, to recognise them after an interruption. A finished run has
        replaced the drafts, so those notes are removed too.
        """
        if self.folder is None:
            return
        for path in [*self.folder.glob("*"), *self.folder.glob("*/*")]:
            is_in_use = path.parent == self.folder and path.name in self._in_use
            if _DIGEST.fullmatch(path.name) and not is_in_use:
                path.unlink()

    @property
    def _rehearsal_entry(self) -> str:
        """The name of the entry that holds the outcome of the rehearsal."""
        return hashlib.sha256(self._conditions.encode()).hexdigest()

    def _read(self, digest: str) -> Any:
        if self.folder is None:
            raise LookupError(digest)
        stored = json.loads((self.folder / digest).read_bytes())
        if stored["format"] != FORMAT:
            raise LookupError(digest)
        self._in_use.add(digest)
        return stored

    def _write(self, digest: str, content: Mapping[str, Any]) -> None:
        if self.folder is None:
            return
        with writing(self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(self.folder / digest, {"format": FORMAT, **content})
        self._in_use.add(digest)
