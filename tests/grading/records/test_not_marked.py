"""Work that the machine could not run is never a zero."""

import io
import json

import pytest

import term
from downloads import sent
from gnncheck.grading import classroom
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.intake.listing import ListedPath
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records import formats
from gnncheck.grading.records.gradebooks.reading import read_gradebook
from gnncheck.grading.records.journal import Journal
from gnncheck.grading.records.marks import Mark, StudentMarks, WorkEquation
from gnncheck.grading.records.student_pages import student_page
from gnncheck.grading.records.table import show_marks
from gnncheck.sandbox.policy import Policy

LECTURES = load_assignment("lectures")


@pytest.fixture
def result():
    marked = Mark("gin", 5, 5, behaviour="ab", code="k = 1", equation=WorkEquation("y = x"))
    return StudentMarks("ada", [Mark.not_run("gat", 5, "the disk was full"), marked])


def test_no_file_gives_it_a_score(result):
    assert "ada,,10,,5,gat not marked: the disk" in formats.marks_csv(LECTURES, {"ada": result})
    stored = result.to_dict()
    assert (stored["score"], stored["tasks"][0]["score"]) == (None, None)
    assert StudentMarks.from_dict(json.loads(json.dumps(stored))) == result
    gradescope = json.loads(formats.gradescope_json(result))
    assert "NOT FULLY MARKED: 5 of the 5 points" in gradescope["output"]
    assert not {"score", "status"} & set(gradescope["tests"][0])


def test_the_table_and_the_page_say_so(result, capsys):
    show_marks([result], with_feedback=False, notes=[])
    assert "ada not marked 5 -" in " ".join(capsys.readouterr().out.split())
    page = student_page(LECTURES, result)
    assert "ada: not fully marked yet" in page
    assert "Not marked: the disk was full." in page


@pytest.mark.parametrize(("platform", "export"), [("Canvas", term.CANVAS), ("Moodle", term.MOODLE)])
def test_its_cell_is_left_alone_until_an_override_fills_it(result, table, platform, export):
    book = read_gradebook(table(export), None, "Homework 2")
    work = [sent(platform, "Zoë Müller", "4101")]
    assert "ada has no final mark yet, and keeps their cell" in book.filled(work, [result])[1]
    result.tasks[0].override(2.25)
    assert "7.25" in book.filled(work, [result])[0]
    assert "Not marked" not in result.tasks[0].feedback


def test_the_next_run_tries_it_again(result, tmp_path, monkeypatch):
    answers = [result, StudentMarks("ada", [Mark("gat", 5, 5)])]

    def run_jobs(function, jobs, runner, on_lost):
        return [(place, answers.pop(0)) for place, _ in enumerate(jobs)]

    monkeypatch.setattr(classroom, "run_jobs", run_jobs)
    work = [Submission("ada", [ListedPath(("hw.py",), lambda: io.BytesIO(b"k = 1"))])]
    journal = Journal(tmp_path, LECTURES, Policy())
    runs = [next(classroom.grade_class(LECTURES, work, None, journal)) for _ in range(3)]
    assert [each.has_score for each in runs] == [False, True, True]
