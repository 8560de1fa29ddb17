import pytest

from gnncheck.grading.intake.platforms import read_uploads


@pytest.mark.parametrize(
    ("name", "sender", "file", "late"),
    [
        ("lijo_12_903_hw.py", "lijo_12", "hw.py", False),
        ("lijo_LATE_12_text.html", "lijo_12", "text.html", True),
        ("lijo_12_903_my_2_3_hw.py", "lijo_12", "my_2_3_hw.py", False),
        ("team_1_57_903_hw.py", "team_1_57", "hw.py", False),
        ("team_1_2_LATE_57_903_hw.py", "team_1_2_57", "hw.py", True),
        ("LATE_anon_x1Y2z_903_hw.py", "anon_x1Y2z", "hw.py", True),
        ("J. R. Li_7_assignsubmission_file_hw.py", "J. R. Li_7", "hw.py", False),
        ("Default group_assignsubmission_file", "Default group", "", False),
    ],
)
def test_a_platforms_name_is_read(name, sender, file, late):
    upload = read_uploads([name], roster={})[name]
    assert (str(upload.sender), upload.file, upload.late) == (sender, file, late)


def test_a_name_with_a_students_id_for_the_files_number_is_not_canvass():
    roster = {"2": ["Li, Jo"], "1001": ["Lovelace, Ada"]}
    uploads = read_uploads(["hw_2_1001_ada.py", "lijo_2_1001_hw.py"], roster)
    assert list(uploads) == ["lijo_2_1001_hw.py"]
