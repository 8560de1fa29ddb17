"""CSV files as spreadsheets save them and people type them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gnncheck.grading.intake.names import folded
from gnncheck.reference.errors import InputError

MAX_SHEET_BYTES = 32 << 20
BYTE_ORDER_MARK = "\ufeff"
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
#: A number with a thousands separator and decimals, such as 1,000.00 or 1.000,00. Without the
#: decimals, as in 7,125, the comma is read as a decimal comma.
_THOUSANDS = re.compile(r"\d{1,3}(?P<sign>[., ])\d{3}(?!(?P=sign))[.,]\d+")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")


@dataclass(frozen=True)
class Row:
    """The cells of one row, as many as the header has, and the line on which it starts."""

    line: int
    cells: list[str]

    def text_in(self, column: int | None) -> str:
        """A cell without the spaces around it. Empty for a column that the table lacks."""
        return "" if column is None else self.cells[column].strip()


@dataclass(frozen=True)
class Sheet:
    """A table without its title lines and empty rows."""

    path: Path
    header: list[str]
    rows: list[Row]
    separator: str

    @cached_property
    def _headings(self) -> list[str]:
        return [folded(heading) for heading in self.header]

    def column(self, *headings: str) -> int | None:
        """The index of the column with one of these headings, ignoring letter case, or None."""
        wanted = {folded(heading) for heading in headings}
        places = [place for place, heading in enumerate(self._headings) if heading in wanted]
        if len(places) > 1:
            raise InputError(f"{self.path} has two columns called {self.header[places[0]]!r}")
        return places[0] if places else None

    def error(self, row: Row, problem: str) -> InputError:
        return InputError(f"{self.path}, line {row.line}: {problem}")


def read_sheet(
    path: Path, is_header: Callable[[list[str], list[str]], bool], expected: str
) -> Sheet:
    """Read a CSV file's table, whichever separator it has, and skip any title above it.

    Args:
        is_header: is given the cells of a row and of the next, and says if the first is the header.
        expected: what the file should be, for the error if no header is found.
    """
    text = _read_text(path)
    for separator in _SEPARATORS:
        rows, damage = _read_rows(text, separator)
        for place, row in enumerate(rows[:_MAX_TITLE_ROWS]):
            below = rows[place + 1 :]
            next_row = below[0].cells if below else []
            if not is_header(row.cells, next_row):
                continue
            if damage:
                raise InputError(f"{path}, {damage}")
            sheet = Sheet(path, row.cells, below, separator)
            _even_out_rows(sheet)
            return sheet
    raise InputError(f"{path} is not {expected}")


def sheet_text(rows: Iterable[Sequence[str]], separator: str = ",") -> str:
    """The rows as CSV text.

    Excel needs a byte order mark to read anything beyond ASCII. Some importers fail on the mark, so
    plain ASCII goes without it.
    """
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows(rows)
    text = buffer.getvalue()
    return text if text.isascii() else BYTE_ORDER_MARK + text


def read_number(text: str) -> float | None:
    """A number that is not negative, with a decimal point or comma. None for anything else."""
    text = folded(text)
    if match := _THOUSANDS.fullmatch(text):
        text = text.replace(match["sign"], "")
    text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SHEET_BYTES + 1)
        if len(content) > MAX_SHEET_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_SHEET_BYTES >> 20} MB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from None


def _read_rows(text: str, separator: str) -> tuple[list[Row], str | None]:
    """The rows that hold something, and what stopped the reading early, if anything did."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        return rows, f"line {line}: its quotes cannot be read ({error})"
    return rows, None


def _even_out_rows(sheet: Sheet) -> None:
    """Cut off empty columns on the right, and fill short rows up to the header's width."""
    while not sheet.header[-1].strip():
        sheet.header.pop()
    width = len(sheet.header)
    for row in sheet.rows:
        if any(cell.strip() for cell in row.cells[width:]):
            problem = f"there are too many cells. Quote text that holds {sheet.separator!r}"
            raise sheet.error(row, problem)
        del row.cells[width:]
        row.cells.extend([""] * (width - len(row.cells)))
