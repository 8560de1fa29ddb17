from gnncheck.grading.records.storing import Store


def test_a_draft_replaces_only_a_draft_even_in_a_resumed_run(tmp_path):
    path = tmp_path / "marks.csv"
    Store(tmp_path / "drafts").draft(path, "first")
    resumed = Store(tmp_path / "drafts")
    resumed.draft(path, "second")
    assert path.read_text() == "second"

    path.write_text("edited")
    resumed.draft(path, "third")
    assert path.read_text() == "edited"


def test_each_finished_file_that_changes_is_kept(tmp_path):
    path, store = tmp_path / "marks.csv", Store(None)
    kept = [store.finish(path, {path: text}) for text in ("a", "a", "b", "c")]
    assert kept[:2] == [None, None]
    assert [(folder / "marks.csv").read_text() for folder in kept[2:]] == ["a", "b"]
