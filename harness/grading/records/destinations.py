"""The paths to which a run writes."""

from dataclasses import dataclass
from pathlib import Path

from gnncheck.files import require_writable
from gnncheck.grading.records.storing import earlier_folder, is_stream
from gnncheck.reference.errors import InputError


@dataclass(frozen=True)
class Destinations:
    """Where each kind of result goes. ``html`` is a folder."""

    json: Path | None = None
    csv: Path | None = None
    html: Path | None = None
    gradescope: Path | None = None
    class_page: Path | None = None

    def __post_init__(self) -> None:
        require_writable(self.json, self.csv, self.gradescope, self.class_page)
        if self.html:
            require_writable(self.html / "page")
        distinct = {path.resolve() for path in self.paths}
        if len(distinct) < len(self.paths):
            raise InputError("two kinds of result cannot be written to the same path")
        if self.class_page and self.html and _is_inside(self.class_page, self.html):
            raise InputError(
                f"{self.class_page} shows everyone's marks and code, so it must not lie among the "
                f"students' pages in {self.html}. Put --class-page outside that folder"
            )

    @property
    def paths(self) -> list[Path]:
        every_kind = [self.json, self.csv, self.html, self.gradescope, self.class_page]
        return [path for path in every_kind if path is not None]

    @property
    def journal(self) -> Path | None:
        """The hidden folder that keeps finished marks, so that an interrupted run can resume.

        It lies beside the first destination that is not a pipe or a device. None if there is no
        such destination.
        """
        for path in self.paths:
            if not is_stream(path):
                real = path.resolve()
                return real.with_name(f".{real.name}.resume")
        return None

    @property
    def touched(self) -> list[Path]:
        """All that the run may write: the results, their earlier versions and the journal."""
        paths = self.paths + [earlier_folder(path) for path in self.paths]
        if self.journal:
            paths.append(self.journal)
        return [path.resolve() for path in paths]

    def require_apart_from(self, inputs: list[Path]) -> None:
        """Raise InputError if writing a result would overwrite one of the input files."""
        for path in self.paths:
            # Names are not compared, since Export.csv and export.csv may be the same file.
            if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
                raise InputError(f"{path} is an input, and would be overwritten")


def _is_inside(file: Path, folder: Path) -> bool:
    """Whether the file, or what it links to, is in the folder. Some disks ignore letter case."""
    places = (file.resolve(), file.parent.resolve() / file.name)
    folder = Path(str(folder.resolve()).casefold())
    return any(folder in Path(str(place).casefold()).parents for place in places)
