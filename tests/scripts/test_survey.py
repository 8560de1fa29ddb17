"""What is said of the working folder after a run."""

from gnncheck.scripts import survey


def test_new_changed_and_missing_files_are_named(tmp_path):
    for name in ("same", "log", "gone"):
        (tmp_path / name).write_text("old")
    before = survey.Survey(tmp_path, ignored=[tmp_path / "report.json"])
    (tmp_path / "data/raw").mkdir(parents=True)
    (tmp_path / "report.json").touch()
    (tmp_path / "log").write_text("old and new")
    (tmp_path / "gone").unlink()
    assert before.differences() == [
        "new in the working folder: data/",
        "older files that changed: log",
        "older files that are gone: gone",
    ]


def test_a_huge_folder_is_named_and_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_MAX_PER_FOLDER", 3)
    (tmp_path / "data").mkdir()
    for number in range(4):
        (tmp_path / "data" / str(number)).touch()
    before = survey.Survey(tmp_path)
    (tmp_path / "new").touch()
    assert before.differences() == [
        "new in the working folder: new",
        "too many files to look for changes in: data/",
    ]
