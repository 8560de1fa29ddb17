"""Canvas's gradebook export and Moodle's grading worksheet."""

import csv
import io

import pytest

import term
from downloads import sent
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks.reading import read_gradebook
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.reference.errors import InputError

GERMAN = """\
ID;Vollständiger Name;Matrikelnummer;Status;Gruppe;Bewertung;Bestwertung;Änderbar;Zuletzt geändert
Teilnehmer/in7;Jo Li;1;Abgegeben;Team_A;;100,00;Ja;-
Teilnehmer/in8;Al Ng;1;Abgegeben;Standardgruppe;;100,00;Ja;-
Teilnehmer/in9;Bo Wu;1;Abgegeben;Team_A;;100,00;Ja;-
"""


def imported(path, submissions, column=None, title="Homework 2", problem=None):
    """The rows to import once everybody has 7.5 of 10, and the notes."""
    book = read_gradebook(path, column, title)
    submissions = book.match(submissions)
    results = [
        StudentMarks(each.name, [Mark("t", 7.5, 10)], problem=problem) for each in submissions
    ]
    text, notes = book.filled(submissions, results)
    lines = io.StringIO(text.removeprefix("\ufeff"))
    return list(csv.reader(lines, delimiter=book.sheet.separator)), notes


def filled(path, submissions, **options):
    """The students' cells in the column of the marks, and the notes."""
    (header, *rows), notes = imported(path, submissions, **options)
    heading = notes[0].removeprefix("the marks are in the column ")
    return [row[header.index(heading)] for row in rows if row[0] != "Points Possible"], notes


CLASS = [
    sent("Canvas", "müllerzoë", "4101"),
    sent("Canvas", "lijo", "4102"),
    sent("Canvas", "x", "9"),
]


@pytest.mark.parametrize("column", ["homework 1", "501", "Homework 1 (501)"])
def test_marks_are_scaled_and_what_they_replace_is_told(table, column):
    assert filled(table(term.CANVAS), CLASS, column=column) == (
        ["15.00"],
        [
            "the marks are in the column Homework 1 (501)",
            "müllerzoë_4101 had 18.50, and now has 15.00",
            "lijo_4102 keeps EX, and does not get 15.00",
            "x_9 has no row, so this mark is left out",
            "marks out of 10 are scaled to 20",
        ],
    )


def test_work_that_could_not_be_marked_keeps_its_cell(table):
    assert filled(table(term.CANVAS), CLASS, column="501", problem="a PDF")[0] == []


def test_work_from_elsewhere_is_found_by_its_login(table):
    assert filled(table(term.CANVAS), [Submission.of_file("Al.py")])[0] == ["7.50"]
    assert filled(table(term.MOODLE), [Submission.of_file("zoe.ipynb")])[0] == [
        "7.50",
        "",
        "3.00",
        "",
    ]


def test_a_groups_mark_goes_to_its_members_in_any_language(table):
    team, default = sent("Moodle", "Team A", "8"), sent("Moodle", "Standardgruppe", "")
    assert filled(table(GERMAN), [team])[0] == ["75,00", "", "75,00"]
    assert filled(table(GERMAN), [default])[0] == ["", "75,00", ""]


@pytest.mark.parametrize(
    ("content", "submissions", "title", "message"),
    [
        (term.CANVAS, CLASS, "Other", r"--column with one of 'Homework 1 \(501\)', 'Homework 2"),
        (term.CANVAS, CLASS[2:], "Homework 2", "none of the students"),
        (
            term.CANVAS,
            [CLASS[0], Submission.of_file("zoe.py")],
            "Homework 2",
            "müllerzoë_4101 and zoe",
        ),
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


def test_canvas_gets_only_the_marked_rows_and_the_one_column(table):
    """An empty cell would clear a group's mark, and an old column would undo newer marks."""
    rows, notes = imported(table(term.CANVAS), [sent("Canvas", "teamred", "4101")])
    assert rows == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Homework 2 (502)"],
        ["Points Possible", "", "", "", "", "10.00"],
        ["Müller, Zoë", "4101", "007", "zoe", "GNN", "7.50"],
    ]
    assert "by ID alone, as groups are: teamred_4101" in notes[-1]


def test_a_name_is_not_cut_at_a_dot(table):
    export = "Student,ID,SIS Login ID,Homework 2 (5)\nKing,1,ada,9\nLovelace,2,al,\nBo,3,bo.b,\n"
    work = [Submission.of_folder("ada.lovelace"), Submission.of_file("bo.b.py")]
    rows, notes = imported(table(export), work)
    assert rows[1:] == [["Bo", "3", "bo.b", "7.50"]]
    assert "ada.lovelace has no row, so this mark is left out" in notes


def worksheet(heading, *students):
    """Moodle's table for students with a name and one more cell, numbered from 101."""
    header = f"Identifier,Full name,Status,{heading},Grade,Maximum grade\n"
    rows = [f"Participant {101 + i},{name},-,{cell},,10" for i, (name, cell) in enumerate(students)]
    return header + "\n".join(rows)


MOODLE_CASES = {
    "groups that differ in punctuation": (
        worksheet("Group", ("Al Ng", "Lab 11-2"), ("Jo Li", "Lab 1-12")),
        ("Lab 1-12", "101"),
    ),
    "a group with an ampersand": (
        worksheet("Group", ("Al Ng", "R"), ("Jo Li", "R&D")),
        ("Ramp;D", "7"),
    ),
    "a folder for each member": (
        worksheet("Group", ("Al Ng", "Red"), ("Jo Li", "Red")),
        ("Red-Jo Li", "102"),
    ),
    "namesakes": (worksheet("Username", ("Jo Li", "jo_li"), ("Jo Li", "jo_li2")), ("Jo Li", "102")),
    "a marker who hands in": (
        worksheet("Marker", ("Al Ng", "Jo Li"), ("Jo Li", "")),
        ("Jo Li", "102"),
    ),
    "anonymous, in German": (
        "ID,Status,Bewertung,Bestwertung,Änderbar\n"
        "Teilnehmer/in101,-,,10,Ja\nTeilnehmer/in102,-,,10,Ja",
        ("Teilnehmerin", "102"),
    ),
}


@pytest.mark.parametrize("case", MOODLE_CASES)
def test_moodles_mark_goes_to_the_second_student_alone(table, case):
    content, sender = MOODLE_CASES[case]
    assert filled(table(content), [sent("Moodle", *sender)])[0] == ["", "7.50"]


def test_what_moodle_would_skip_is_told(table):
    content = worksheet("Grade can be changed", ("Al Ng", "No"))
    marks, notes = filled(table(content), [sent("Moodle", "Al Ng", "101")])
    assert marks == [""]
    assert "Al Ng_101 has a grade that is locked in Moodle, and does not get 7.50" in notes
    assert "regrade from a fresh one" in notes[-1]


@pytest.mark.parametrize(
    ("content", "submissions", "message"),
    [
        (term.MOODLE, [Submission.of_file("Jo Li.py")], "several students .* lines 3 and 4"),
        (term.CANVAS, [sent("Canvas", "ngal", "4101")], "another student's name"),
        (term.CANVAS, [sent("Canvas", "hw", "4101"), sent("Canvas", "hw", "4102")], "with 'hw'"),
        (
            worksheet("Group", ("Al Ng", "A/B"), ("Jo Li", "AB")),
            [sent("Moodle", "AB", "7")],
            "the group 'A/B' or 'AB'",
        ),
        (
            worksheet("Group", ("Al Ng", "Red"), ("Jo Li", "Al Ng")),
            [sent("Moodle", "Al Ng", "101")],
            "this student's, or that of a group",
        ),
        (worksheet("Marker", ("Al Ng", "Jo Li")), [sent("Moodle", "Jo Li", "7")], "none of the"),
    ],
)
def test_work_whose_owner_is_in_doubt_is_refused(table, content, submissions, message):
    with pytest.raises(InputError, match=message):
        filled(table(content), submissions)
