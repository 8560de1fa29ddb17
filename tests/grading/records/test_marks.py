import json
from pathlib import Path

import pytest

from gnncheck.grading.records.marks import Mark, StudentMarks


@pytest.mark.parametrize(("points", "score"), [(9.999, 9.99), (0.29, 0.29), (10, 10)])
def test_only_full_marks_look_like_them(points, score):
    mark = Mark("gin", 0, 10)
    mark.award(points)
    assert mark.score == score


def test_a_zero_for_want_of_code_is_final_only_once_the_teacher_has_looked():
    result = StudentMarks("ada", [Mark("gin", 0, 10)], problem="it holds no code")
    assert not result.is_final
    result.tasks[0].override(0)
    assert result.is_final


def test_marks_in_format_1_open():
    stored = json.loads((Path(__file__).parents[1] / "format1/marks.json").read_text())
    for each in stored["submissions"]:
        result = StudentMarks.from_dict(each)
        assert (result.score, result.late) == (each["score"], each["late"])
        assert [mark.summary for mark in result.tasks] == [t["summary"] for t in each["tasks"]]
    assert result.tasks[0].example.as_graphs()[0].num_nodes == 2


def test_findings_under_a_teachers_mark_are_said_to_be_earlier():
    mark = Mark("gin", 0, 10, "No marks: f is not defined.")
    mark.override(7)
    assert mark.feedback.endswith("before the teacher set the mark.\nNo marks: f is not defined.")
