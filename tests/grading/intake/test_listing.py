import pytest

from downloads import write_folder, write_zip
from gnncheck.grading.intake.listing import UnsafeZip, folder_entries, zip_entries


@pytest.mark.parametrize("name", ["../a.py", "/a.py", "b/../../a.py", "..\\a.py", "C:\\a.py"])
def test_a_zip_that_escapes_is_refused(tmp_path, name):
    with pytest.raises(UnsafeZip, match="escapes its folder"):
        zip_entries("all.zip", write_zip(tmp_path / "all", {name: ""}))


def test_what_tools_leave_behind_is_not_listed(tmp_path):
    clutter = [".git/config", "ada/__pycache__/hw.pyc", "._Jo_1_assignsubmission_file_hw.py"]
    files = dict.fromkeys(["ada/hw.py", *clutter], "")
    in_folder = folder_entries(write_folder(tmp_path / "all", files), frozenset())
    in_zip = zip_entries("all.zip", write_zip(tmp_path / "all", files))
    for entries in in_folder, in_zip:
        assert [entry.path for entry in entries if entry.is_file] == ["ada/hw.py"]
