from dataclasses import replace

import pytest

import term
from downloads import sent
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.records.gradebooks.reading import read_gradebook
from gnncheck.grading.records.lateness import late_penalties
from gnncheck.grading.records.overrides import read_overrides
from gnncheck.reference.errors import InputError

CANVAS = [sent("Canvas", "ada", "1"), replace(sent("Canvas", "bo", "2"), late=True)]


@pytest.fixture
def penalties(table):
    def call(option, rows=""):
        path = table(f"name,task,score\n{rows}")
        overrides = read_overrides(path, load_assignment("lectures"), CANVAS)
        return list(late_penalties(option, CANVAS, None, overrides).values())

    return call


@pytest.mark.parametrize(
    ("option", "rows", "expected"),
    [
        (None, "", [0, 0]),
        ("20", "", [0, 20]),
        ("20", "ada,late,3 days\nbo,late,0 days", [20, 0]),
        ("10/day", "bo,late,1 Day", [0, 10]),
        ("30% per day", "ada,late,2 days\nbo,late,4 days", [60, 100]),
        ("10/day", "bo,late,5", [0, 5]),
    ],
)
def test_a_penalty_is_flat_or_per_day(penalties, option, rows, expected):
    assert penalties(option, rows) == expected


@pytest.mark.parametrize(
    ("option", "rows", "message"),
    [
        ("10/day", "", "how late these are: bo_2"),
        (None, "bo,late,2 days", "line 2 .* need --late-penalty"),
        ("10/week", "", "like 20, or 10/day"),
    ],
)
def test_days_are_never_guessed(penalties, option, rows, message):
    with pytest.raises(InputError, match=message):
        penalties(option, rows)


@pytest.mark.parametrize(
    ("status", "lost"), [("3 mins 5 secs", 10), ("1 day", 10), ("2 days 1 hour", 30)]
)
def test_each_day_begun_counts_in_moodle(table, status, lost):
    book = read_gradebook(table(term.MOODLE.replace("1 day 2 hours", status)), None, "")
    work = book.match([sent("Moodle", "Zoë Müller", "4101"), sent("Moodle", "Jo Li", "4102")])
    assert list(late_penalties("10/day", work, book, {}).values()) == [0, lost]
