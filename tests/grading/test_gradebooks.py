"""The teacher's tables: overrides, and the platforms' gradebooks."""

import csv
import io

import pytest

import term
from gnncheck.grading.assignment import load_assignment
from gnncheck.grading.intake.platforms import Sender
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks import read_gradebook
from gnncheck.grading.records.marks import Mark, Result
from gnncheck.grading.records.overrides import read_overrides, settle
from gnncheck.grading.records.spreadsheets import read_number
from gnncheck.reference.errors import InputError

HEADER = "name,task,score,comment\n"
GERMAN = """\
ID;Vollständiger Name;Matrikelnummer;Status;Gruppe;Bewertung;Bestwertung;Änderbar;Zuletzt geändert
Teilnehmer/in7;Jo Li;1;Abgegeben;Team_A;;100,00;Ja;-
Teilnehmer/in8;Al Ng;1;Abgegeben;Standardgruppe;;100,00;Ja;-
Teilnehmer/in9;Bo Wu;1;Abgegeben;Team_A;;100,00;Ja;-
"""


def sent(platform, name, number, **more):
    sender = Sender(platform, name, number, **more)
    return Submission(str(sender), sender=sender)


@pytest.fixture
def table(tmp_path):
    def write(content):
        (path := tmp_path / "table.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return write


@pytest.fixture
def settled(tmp_path, table):
    """Zoë's result, late and with 3 of 6 to review, after the overrides and a penalty of 50%."""
    assignment = load_assignment(str(term.write_assignment(tmp_path)))
    names = ("zoë", "11"), ("lijo", "12"), ("lijo", "13")
    students = [sent("Canvas", *name) for name in names]

    def call(content):
        result = Result("zoë_11", [Mark("neighbours", 3, 6, review=["Unsure."])], late=True)
        settle(result, assignment, read_overrides(table(content), assignment, students), 50)
        return result

    return call


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "zoë_11,neighbours,4.5,Fine\n",
        "\ufeffTitle\r\n\r\nName;Task;Score;Comment;\r\nZOË_11;Neighbours;4,5;Fine;\r\n;;;\r\n",
        "task\tname\tcomment\tscore\nneighbour_sum\t11\tFine\t4.50\nessay\tlijo_12\t\t",
        HEADER + 'zoe\u0308, neighbours, "4,5", Fine\n' * 2,
    ],
)
def test_overrides_are_read_as_people_save_them(settled, content):
    result = settled(content)
    mark = result.tasks[0]
    assert (mark.score, mark.computed_score, mark.comment, mark.review) == (4.5, 3, "Fine", [])
    assert (result.score, result.is_final) == (2.25, False)


@pytest.mark.parametrize(
    ("rows", "score"),
    [
        ("11,essay,4", 3.5),
        ("11,essay,4\n11,late,0,Ill", 7),
        ("11,late,10%", 2.7),
        ("11,total,9", 9),
    ],
)
def test_lateness_and_the_total_can_be_overridden(settled, rows, score):
    assert settled(HEADER + rows).score == score


def test_a_comment_alone_leaves_the_mark_and_its_flag(settled):
    mark = settled(HEADER + "11,neighbours,,See me").tasks[0]
    assert (mark.score, mark.review) == (3, ["Unsure."])
    assert mark.feedback.startswith("See me")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,score\n11,3", "header name,task,score"),
        (HEADER + "zoe_11,essay,3", "line 2: .*Did you mean zoë_11"),
        (HEADER + "lijo,essay,3", "lijo_12 or lijo_13"),
        (HEADER + "11,esay,3", "no task 'esay'"),
        (HEADER + "11,essay,5", "from 0 to 4"),
        (HEADER + "11,essay,-1", "from 0 to 4"),
        (HEADER + "11,essay,nan", "from 0 to 4"),
        (HEADER + "11,essay,3,5", "is the score 3.5"),
        (HEADER + "11,essay,3,5,Good", "too many cells"),
        (HEADER + '11,essay,3,"Good\n12,essay,2,', "line 2: its quotes"),
        (HEADER + "11,essay,3\n\nzoë,essay,2", "line 4: line 2 already sets essay"),
        ((HEADER + "zoë,essay,3").encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_override_that_cannot_be_applied_is_refused(settled, content, message):
    with pytest.raises(InputError, match=message):
        settled(content)


def filled(path, submissions, column=None, title="Homework 2", problem=None):
    """The assignment's cells once everybody has 7.5 of 10, and the notes."""
    book = read_gradebook(path, column, title)
    submissions = book.match(submissions)
    results = [Result(each.name, [Mark("t", 7.5, 10)], problem=problem) for each in submissions]
    text, notes = book.filled(submissions, results)
    rows = csv.reader(io.StringIO(text), delimiter=book.sheet.separator)
    return [row[book.column] for row in rows][-len(book.students) :], notes


CLASS = [sent("Canvas", "zoë", "4101"), sent("Canvas", "lijo", "4102"), sent("Canvas", "x", "9")]


@pytest.mark.parametrize("column", ["homework 1", "501", "Homework 1 (501)"])
def test_marks_are_scaled_and_what_they_replace_is_told(table, column):
    assert filled(table(term.CANVAS), CLASS, column) == (
        ["15.00", "EX", "12.00", ""],
        [
            "the marks are in the column Homework 1 (501)",
            "zoë_4101 had 18.50, and now has 15.00",
            "lijo_4102 keeps EX, and does not get 15.00",
            "x_9 has no row, so this mark is left out",
            "marks out of 10 are scaled to 20",
        ],
    )


def test_work_that_could_not_be_marked_keeps_its_cell(table):
    assert filled(table(term.CANVAS), CLASS, "501", problem="a PDF")[0][0] == "18.50"


def test_work_from_elsewhere_is_found_by_its_login(table):
    assert filled(table(term.CANVAS), [Submission("Al.py")])[0] == ["", "", "3.00", "7.50"]
    assert filled(table(term.MOODLE), [Submission("zoe.ipynb")])[0] == ["7.50", "", "3.00", ""]


def test_a_groups_mark_goes_to_its_members_in_any_language(table):
    team, default = sent("Moodle", "Team A", "8"), sent("Moodle", "Standardgruppe", "")
    assert filled(table(GERMAN), [team])[0] == ["75,00", "", "75,00"]
    assert filled(table(GERMAN), [default])[0] == ["", "75,00", ""]


@pytest.mark.parametrize(
    ("content", "submissions", "title", "message"),
    [
        (term.CANVAS, CLASS, "Other", r"--column with one of 'Homework 1 \(501\)', 'Homework 2"),
        (term.CANVAS, CLASS[2:], "Homework 2", "none of the students"),
        (term.CANVAS, [CLASS[0], Submission("zoe.py")], "Homework 2", "both zoë_4101 and zoe.py"),
        (term.CANVAS, [sent("Canvas", "anon", "4101", anonymous=True)], "Homework 2", "anonymous"),
        (term.MOODLE, CLASS, "", "is from Moodle, and the work is from Canvas"),
        (term.MOODLE, [sent("Moodle", "Team B", "4101")], "", "none of the students"),
        (term.MOODLE.replace("10.00", "Pass"), CLASS, "", "one number, and is 'Pass'"),
        (GERMAN.replace("100,00", "Gut").replace(";1;", ";;"), CLASS, "", "in points"),
        ("name,score\nada,3", CLASS, "", "is not Canvas's gradebook export"),
    ],
)
def test_a_gradebook_that_does_not_fit_is_refused(table, content, submissions, title, message):
    with pytest.raises(InputError, match=message):
        filled(table(content), submissions, title=title)


def test_numbers_are_read_in_any_locale():
    texts = "7,125", "1,000.50", "1.000,50", "3.5E+00", " .5", "1.000.000", "-1", "inf", "1_0", ""
    assert list(map(read_number, texts)) == [7.125, 1000.5, 1000.5, 3.5, 0.5, *[None] * 5]
