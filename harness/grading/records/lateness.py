"""What late work loses: one percentage of its score, or a percentage for each day."""

import re
from collections.abc import Sequence

from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.overrides import LATE, Override, Overrides, read_percentage
from gnncheck.reference.errors import InputError

_PER_DAY = re.compile(r"\s*(/|\bper |\ba )\s*day\s*$", re.IGNORECASE)
#: Stands for the teacher's override of a student's lateness, where there is none.
_NO_ROW = Override(score=None, comment="", line=0)


def late_penalties(
    option: str | None,
    submissions: Sequence[Submission],
    gradebook: Gradebook | None,
    overrides: Overrides,
) -> dict[str, float]:
    """The percentage that ``--late-penalty``, such as "20" or "10/day", takes from each student.

    Raises InputError where nothing says who is late, or by how many days.
    """
    rows = {each.name: overrides.get(each.name, {}).get(LATE, _NO_ROW) for each in submissions}
    rows_with_days = [row for row in rows.values() if row.days is not None]
    if option is None:
        if rows_with_days:
            line = rows_with_days[0].line
            raise InputError(f"line {line} of --overrides gives days, which need --late-penalty")
        return dict.fromkeys(rows, 0)

    percentage, is_per_day = _read_option(option)
    if percentage and not rows_with_days:
        _require_known_lateness(submissions, gradebook)

    penalties = {}
    unknown = []
    for submission in submissions:
        row = rows[submission.name]
        days = _days_late(submission, row, gradebook)
        if row.score is not None:  # In a row for lateness, the score column holds the penalty.
            penalties[submission.name] = row.score
        elif not is_per_day:
            penalties[submission.name] = 0 if days == 0 else percentage
        elif days is None:
            unknown.append(submission.name)
        else:
            penalties[submission.name] = min(percentage * days, 100)
    if unknown:
        raise InputError(
            f"--late-penalty is per day, but nothing says how late these are: {', '.join(unknown)}."
            f" Give each a row like {unknown[0]},{LATE},2 days in --overrides"
        )
    return penalties


def _read_option(option: str) -> tuple[float, bool]:
    """The percentage, and whether it is for each day."""
    try:
        return read_percentage(_PER_DAY.sub("", option)), bool(_PER_DAY.search(option))
    except InputError as error:
        raise InputError(f"--late-penalty: {error}. Write it like 20, or 10/day") from None


def _days_late(submission: Submission, row: Override, gradebook: Gradebook | None) -> int | None:
    """0 for work that is on time. None if it is late, and nothing says by how much."""
    if row.days is not None:
        return row.days
    if not submission.late:
        return 0
    return gradebook.days_late(submission) if gradebook else None


def _require_known_lateness(submissions: Sequence[Submission], gradebook: Gradebook | None) -> None:
    """Refuse a penalty that nobody could get, because nothing says who is late."""
    platforms = {submission.sender.platform for submission in submissions if submission.sender}
    download_tells = "Canvas" in platforms
    gradebook_tells = gradebook is not None and gradebook.tells_lateness
    if not download_tells and not gradebook_tells:
        raise InputError(
            "--late-penalty needs Canvas's download, or Moodle's worksheet in English as "
            "--gradebook, to tell who is late. Or else put rows like "
            f"NAME,{LATE},2 days in --overrides"
        )
