"""The class page on made-up marks. test_term.py takes one through a real regrading."""

import io
import json

import pytest

import term
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.intake.listing import ListedPath
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.class_page import class_page
from gnncheck.grading.records.groups import groups_by_task
from gnncheck.grading.records.marks import Mark, StudentMarks, WorkEquation
from gnncheck.grading.records.overrides import apply_overrides, read_overrides
from gnncheck.grading.records.shown_work import ShownWork

MARKUP = '=1+"</script><img src=x>'


def wrong(behaviour="a", score=2, **more):
    return Mark("neighbours", score, 6, "Wrong.", behaviour=behaviour, **more)


@pytest.fixture
def graded(tmp_path, table):
    """The arguments of class_page, for a mark by each student's name."""
    assignment = load_assignment(str(term.write_assignment(tmp_path)))

    def call(marks, rows=""):
        files = {name: lambda name=name: io.BytesIO(f"# {name}".encode()) for name in marks}
        submissions = [Submission(name, [ListedPath(("hw.py",), files[name])]) for name in marks]
        path = table(f"name,task,score,comment,marker\n{rows}")
        overrides = read_overrides(path, assignment, submissions)
        results = [StudentMarks(name, [mark]) for name, mark in marks.items()]
        for result in results:
            apply_overrides(result, assignment, overrides, 0)
        return assignment, submissions, results, overrides

    return call


def test_only_answers_that_are_known_to_be_alike_are_grouped(graded):
    marks = {
        "other_score": wrong(score=1),
        "unknown": wrong(""),
        "also_unknown": wrong(""),
        "busy": Mark.not_run("neighbours", 6, "it was busy"),
        "also_busy": Mark.not_run("neighbours", 6, "it was busy"),
        "right": wrong("", score=6),
        "also_right": wrong("", score=6),
        "ada": wrong(),
        "overridden": wrong(),
        "flagged": wrong(review=["Look."]),
    }
    groups = groups_by_task(*graded(marks, "overridden,neighbours,6")[:3])["neighbours"]
    names = [[member.student.name for member in group.members] for group in groups]
    assert names[:2] == [["flagged", "ada", "overridden"], ["right", "also_right"]]
    assert [group.flag for group in groups] == ["flagged", *[""] * 4, *["not marked"] * 2]


def test_a_written_answer_is_shown_without_the_starters_cells():
    texts = ["Why a sum?", "import gnncheck", 'gnncheck.check_task("p.json", "f", f)', "It counts."]
    notebook = json.dumps({"cells": [term.cell("code", text) for text in texts]}).encode()
    submission = Submission("ada", [ListedPath(("hw.ipynb",), lambda: io.BytesIO(notebook))])
    work = ShownWork(submission, given=["Why a sum?\n"])
    assert work.behind(Mark("essay", 0, 4, by_hand=True), None) == {"hw.ipynb": "It counts."}


def test_a_teachers_work_is_kept_until_it_is_graded_with(graded, tmp_path, open_page):
    path = tmp_path / "class.html"
    earlier = "bo,late,2 days,Ill,me\nbo,neighbours,1,'-1 for style,you\n"

    def write(rows=earlier, to=path, code="k = 1"):
        equation = WorkEquation(MARKUP, "<math><img src='x'/></math>")
        marks = {name: wrong(code=code) for name in ("ada", "bo", "cy")}
        marks[MARKUP] = wrong(code=MARKUP, equation=equation)
        marks["di"] = Mark.not_run("neighbours", 6, "it was busy")
        arguments = graded(marks, rows)
        path.write_text(class_page(to, *arguments, links={}), encoding="utf-8")
        return arguments

    def status_after(**changes):
        write(**changes)
        page.reload()
        return page.inner_text("#status")

    assignment, submissions, *_ = write()
    page = open_page(path)
    page.keyboard.type("n7s")
    assert page.inner_text("#heading") == "neighbours: di"
    assert "from 0 to 6" in page.inner_text("#reach")
    page.fill("#score", "3")
    page.fill("#comment", "5")
    page.keyboard.press("Escape")
    page.keyboard.type("k4,5")
    page.fill("#comment", '-2, for "zoë"')
    page.keyboard.press("Escape")
    page.keyboard.type("llafl")
    assert page.locator("pre:visible").all_text_contents() == [MARKUP, MARKUP]
    assert page.locator("img").count() == 0

    assert status_after(to=tmp_path / "another_class.html") == ""
    assert status_after(code="k = 2") == "2 changes not saved"  # Those whose code is the same.
    assert status_after() == "4 changes not saved"

    with page.expect_download() as saving:
        page.keyboard.press("s")
    saved = saving.value.path()
    assert "\"'=1+" in saved.read_text(encoding="utf-8")
    rows = {
        (name, task): (each.score, each.days, each.comment, each.notes["marker"])
        for name, own in read_overrides(saved, assignment, submissions).items()
        for task, each in own.items()
    }
    assert rows == {
        ("bo", "late"): (None, 2, "Ill", "me"),
        ("bo", "neighbours"): (1, None, "-1 for style", "you"),
        ("ada", "neighbours"): (4.5, None, '-2, for "zoë"', ""),
        (MARKUP, "neighbours"): (4.5, None, '-2, for "zoë"', ""),
        ("cy", "neighbours"): (6, None, '-2, for "zoë"', ""),
        ("di", "neighbours"): (3, None, "5", ""),
    }
    assert "Downloaded" in page.inner_text("#status")
    assert status_after(rows=saved.read_text(encoding="utf-8").partition("\n")[2]) == ""
    assert status_after() == ""  # Rows that are taken out of the file do not come back.
