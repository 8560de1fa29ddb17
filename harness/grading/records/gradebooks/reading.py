"""Opens the teacher's gradebook, whether it was downloaded from Canvas or from Moodle."""

from pathlib import Path

from gnncheck.grading.records.gradebooks import canvas, moodle
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.spreadsheets import read_sheet
from gnncheck.reference.errors import InputError


def read_gradebook(path: Path, column: str | None, title: str) -> Gradebook:
    """Read either platform's file. Among several assignments, ``column`` or ``title`` chooses."""
    expected = "Canvas's gradebook export or Moodle's grading worksheet"
    sheet = read_sheet(path, _is_header, expected)
    if not sheet.rows:
        raise InputError(f"{path} has no students")
    if canvas.is_header(sheet.header):
        return canvas.read_export(sheet, column, title)
    return moodle.read_worksheet(sheet, column)


def _is_header(cells: list[str], next_row: list[str]) -> bool:
    return canvas.is_header(cells) or moodle.is_header(cells, next_row)
