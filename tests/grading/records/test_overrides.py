from dataclasses import replace

import pytest

import term
from downloads import sent
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.records.overrides import apply_overrides, read_overrides
from gnncheck.reference.errors import InputError

HEADER = "name,task,score,comment\n"


@pytest.fixture
def overridden(tmp_path, table):
    """Zoë's result, late and with 3 of 6 to review, after the overrides and a penalty of 50%."""
    assignment = load_assignment(str(term.write_assignment(tmp_path)))
    names = ("zoë", "11"), ("lijo", "12"), ("lijo", "13")
    students = [sent("Canvas", *name) for name in names]

    def call(content):
        result = StudentMarks("zoë_11", [Mark("neighbours", 3, 6, review=["Unsure."])], late=True)
        overrides = read_overrides(table(content), assignment, students)
        apply_overrides(result, assignment, overrides, late_penalty=50)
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
def test_overrides_are_read_as_people_save_them(overridden, content):
    result = overridden(content)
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
def test_lateness_and_the_total_can_be_overridden(overridden, rows, score):
    assert overridden(HEADER + rows).score == score


def test_a_comment_alone_leaves_the_mark_and_its_flag(overridden):
    mark = overridden(HEADER + "11,neighbours,,See me").tasks[0]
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
def test_an_override_that_cannot_be_applied_is_refused(overridden, content, message):
    with pytest.raises(InputError, match=message):
        overridden(content)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("ada.king", "ada.king.py"), ("ada.lovelace", "ada.lovelace"), ("Bo", "Bo"), ("bo", "bo")],
)
def test_an_override_takes_a_whole_name(table, written, meant):
    lectures = load_assignment("lectures")
    folders = [Submission.of_folder(name) for name in ("ada.lovelace", "Bo", "bo")]
    students = [*folders, Submission.of_file("ada.king.py")]
    assert list(read_overrides(table(f"{HEADER}{written},gat,1"), lectures, students)) == [meant]
    with pytest.raises(InputError, match="no submission 'ada'"):
        read_overrides(table(f"{HEADER}ada,gat,1"), lectures, students[:1])


def test_a_definition_that_two_tasks_share_names_neither(table):
    lectures = load_assignment("lectures")
    twins = tuple(replace(task, defines="GNN") for task in lectures.tasks[:2])
    assignment = replace(lectures, tasks=twins)
    with pytest.raises(InputError, match="'GNN' could be"):
        read_overrides(table(f"{HEADER}ada,GNN,1"), assignment, [Submission.of_folder("ada")])
