"""What one student or group handed in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gnncheck.grading.intake.listing import ListedPath, zip_entries
from gnncheck.grading.intake.names import without_file_type
from gnncheck.grading.intake.platforms import Sender
from gnncheck.loading.notebooks import MAX_CODE_CHARACTERS, Files, code_cells
from gnncheck.reference.errors import InputError
from gnncheck.text import printable

CODE_SUFFIXES = (".py", ".ipynb")
MAX_CODE_FILES = 200
_MAX_UNREAD_SHOWN = 3


def _ignore(why: str) -> None:
    pass


@dataclass(frozen=True)
class Submission:
    """One student's files, not yet read.

    Attributes:
        name: what the results call the submission. It is unique within a run.
        entries: its files and subfolders.
        problem: why its files could not be listed, if so.
        sender: who handed it in, if Canvas or Moodle says so.
        label: the name of its folder, or of its file without the file type. If there is no sender,
            only the label tells whose work it is.
    """

    name: str
    entries: Sequence[ListedPath] = ()
    late: bool = False
    problem: str | None = None
    sender: Sender | None = None
    label: str = ""

    @classmethod
    def of_file(
        cls, name: str, entries: Sequence[ListedPath] = (), problem: str | None = None
    ) -> "Submission":
        return cls(name, entries, problem=problem, label=without_file_type(name))

    @classmethod
    def of_folder(cls, name: str, entries: Sequence[ListedPath] = ()) -> "Submission":
        return cls(name, entries, label=name)

    def read(self, on_unread: Callable[[str], object] = _ignore) -> Files:
        """The code cells of each readable file, by its path. Raises InputError if there is none.

        ``on_unread`` is told why each of the first few unreadable files was left out.
        """
        files: dict[str, Sequence[str]] = {}
        problems = [self.problem] if self.problem else []
        characters = 0
        for count, entry in enumerate(self.code_entries(problems.append), 1):
            try:
                cells = code_cells(entry.path, entry.read())
            except InputError as error:
                problems.append(str(error))
            else:
                files[printable(entry.path)] = cells
                characters += sum(len(cell) for cell in cells)
            if count > MAX_CODE_FILES or characters > MAX_CODE_CHARACTERS:
                limits = f"{MAX_CODE_FILES} files or {MAX_CODE_CHARACTERS:,} characters"
                raise InputError(f"it holds over {limits} of code")
        if not files:
            raise InputError(problems[0] if problems else "it holds no .py or .ipynb file")
        for problem in problems[:_MAX_UNREAD_SHOWN]:
            on_unread(printable(problem))
        return files

    def code_entries(self, on_unread: Callable[[str], object] = _ignore) -> Iterator[ListedPath]:
        """The scripts and notebooks, also those in zips. A bad zip is reported and skipped."""
        for entry in self.entries:
            if entry.suffix in CODE_SUFFIXES:
                yield entry
            elif entry.suffix == ".zip":
                try:
                    zipped = zip_entries(entry.path, entry.read())
                except InputError as error:
                    on_unread(str(error))
                else:
                    yield from (each for each in zipped if each.suffix in CODE_SUFFIXES)
