from importlib import import_module

import pytest

from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.records.journal import Journal
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.sandbox.policy import Policy


def test_a_kept_result_is_only_for_the_same_student_and_code(tmp_path):
    journal = Journal(tmp_path / "kept", load_assignment("lectures"), Policy())
    files = {"hw.py": ["k = 1"]}
    journal.keep(journal.digest("ada", files), StudentMarks("ada", []))
    assert journal.find(journal.digest("ada", files)).name == "ada"
    assert journal.find(journal.digest("Ada", files)) is None
    assert journal.find(journal.digest("ada", {"hw.py": ["k = 2"]})) is None


@pytest.mark.parametrize("package", ["gnncheck", "gnncheck.reference", "gnncheck.generators"])
def test_kept_marks_are_dropped_when_any_code_changes(tmp_path, monkeypatch, package):
    def journal():
        return Journal(tmp_path / "kept", load_assignment("lectures"), Policy())

    (code := tmp_path / "package/anything.py").parent.mkdir()
    code.write_text("k = 1")
    monkeypatch.setattr(import_module(package), "__path__", [str(code.parent)])
    journal().keep(journal().digest("ada", {}), StudentMarks("ada", []))
    assert journal().find(journal().digest("ada", {})).name == "ada"
    code.write_text("k = 2")
    assert journal().find(journal().digest("ada", {})) is None
