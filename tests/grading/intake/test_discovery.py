import pytest

from coursework import RIGHT, notebook, script
from downloads import write_folder, write_zip
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.intake import listing
from gnncheck.grading.intake.discovery import find_submissions
from gnncheck.reference.errors import InputError

LECTURES = load_assignment("lectures")
WHOLE, GAT, GIN = script(), RIGHT["gat"][0], RIGHT["gin"][0]


def found(*paths, folders="auto", roster=None):
    def contents(submission):
        try:
            return list(submission.read())
        except InputError as error:
            return str(error)

    submissions = find_submissions(paths, LECTURES, folders, roster=roster)
    return {each.name: contents(each) for each in submissions}


NO_CODE = "it holds no .py or .ipynb file"
LAYOUTS = {
    "a class": (
        {"ada.py": WHOLE, "bo/a.py": GAT, "bo/b.py": GIN, "cy.pdf": "", "di/": "", ".DS_Store": ""},
        {"ada.py": ["ada.py"], "bo": ["a.py", "b.py"], "cy.pdf": NO_CODE, "di": NO_CODE},
    ),
    "a class inside a folder": (
        {"all/ada.py": WHOLE, "all/bo.py": WHOLE, "__MACOSX/all/._ada.py": ""},
        {"ada.py": ["ada.py"], "bo.py": ["bo.py"]},
    ),
    "numbered copies": (
        {"hw1.py": WHOLE, "hw2.py": WHOLE},
        {"hw1.py": ["hw1.py"], "hw2.py": ["hw2.py"]},
    ),
    "Canvas": (
        {
            "müllerzoë_LATE_11_902_hw-1.py": WHOLE,
            "müllerzoë_11_98_hw.ipynb": notebook([WHOLE]),
            "lijo_12_903_my_2_3_hw.py": WHOLE,
            "lijo_13_904_hw.py": WHOLE,
            "ngal_14_905_hw.docx": "",
        },
        {
            "müllerzoë_11": ["hw.ipynb", "hw-1.py"],
            "lijo_12": ["my_2_3_hw.py"],
            "lijo_13": ["hw.py"],
            "ngal_14": NO_CODE,
        },
    ),
    "Canvas, anonymous": (
        {
            "anon_Ab3xY_901_hw.py": GAT,
            "anon_Ab3xY_902_gin.py": GIN,
            "LATE_anon_12345_903_hw.py": WHOLE,
            "anon_zzzzz_text.html": "",
        },
        {"anon_Ab3xY": ["hw.py", "gin.py"], "anon_12345": ["hw.py"], "anon_zzzzz": NO_CODE},
    ),
    "Canvas, one student": (
        {"lijo_12_903_first.py": GAT, "lijo_12_904_second.py": "import first\n" + GIN},
        {"lijo_12": ["first.py", "second.py"]},
    ),
    "Canvas, groups and entries": (
        {
            "team_1_4711_90001_hw.py": GAT,
            "team_1_4711_90002_gin.py": GIN,
            "lijo_12_90003_2026_hw.py": WHOLE,
            "ngal_14_90004_hw.py": WHOLE,
            "wubo_15_link.html": "",
        },
        {
            "team_1_4711": ["hw.py", "gin.py"],
            "lijo_12": ["2026_hw.py"],
            "ngal_14": ["hw.py"],
            "wubo_15": NO_CODE,
        },
    ),
    "Canvas, groups only": (
        {"team_1_4711_901_hw.py": WHOLE, "team_2_4712_902_hw.py": WHOLE},
        {"team_1_4711": ["hw.py"], "team_2_4712": ["hw.py"]},
    ),
    "Moodle, groups": (
        {
            "Default group_assignsubmission_file_gat.py": GAT,
            "Default group_assignsubmission_file_gin.py": GIN,
            "Team 1_7_assignsubmission_file/hw.py": WHOLE,
        },
        {"Default group": ["gat.py", "gin.py"], "Team 1_7": ["hw.py"]},
    ),
    "names that only look like Canvas's": (
        {"hw_2026_01_ada.py": WHOLE, "hw_2026_01_bo.py": WHOLE},
        {name: [name] for name in ("hw_2026_01_ada.py", "hw_2026_01_bo.py")},
    ),
    "names with a student's number, in either case": (
        {"hw_2_1001_ada.py": WHOLE, "hw_2_1002_bo.py": "", "HW_2_1003_cy.py": WHOLE},
        {name: [name] for name in ("hw_2_1001_ada.py", "hw_2_1002_bo.py", "HW_2_1003_cy.py")},
    ),
    "one name in a class that looks like Canvas's": (
        {"ada.py": WHOLE, "bo.py": WHOLE, "cy_2_2026_hw.py": WHOLE},
        {name: [name] for name in ("ada.py", "bo.py", "cy_2_2026_hw.py")},
    ),
    "students who are called like the parts of a program": (
        {"main.py": WHOLE, "test.py": WHOLE, "wl.py": ""},
        {name: [name] for name in ("main.py", "test.py", "wl.py")},
    ),
    "Moodle, a name that starts with a dot or is decomposed": (
        {".NET_7_assignsubmission_file/a.py": "", "Zoe\u0308_8_assignsubmission_file/a.py": ""},
        {".NET_7": ["a.py"], "Zo\u00eb_8": ["a.py"]},
    ),
    "Moodle": (
        {
            "Jo Li_7_assignsubmission_file_/hw.py": WHOLE,
            "Jo Li_7_assignsubmission_onlinetext/onlinetext.html": "",
            "Jo Li_8_assignsubmission_file/src/hw.py": WHOLE,
            "Al Ng_9_assignsubmission_file_hw.py": WHOLE,
        },
        {"Jo Li_7": ["hw.py"], "Jo Li_8": ["src/hw.py"], "Al Ng_9": ["hw.py"]},
    ),
}


@pytest.mark.parametrize("write", [write_folder, write_zip])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_student_is_dropped_or_merged(tmp_path, write, layout):
    files, students = LAYOUTS[layout]
    assert found(write(tmp_path / "in", files)) == students


@pytest.mark.parametrize(
    "files",
    [
        {"anything.py": WHOLE},
        {"ada.py": "from zoo import GATLayer\n" + GIN, "zoo.py": GAT},
        {"src/main.py": "import layers.gat\n" + GIN, "src/layers/gat.py": GAT},
    ],
)
def test_a_folder_with_one_program_is_one_student(tmp_path, files):
    assert list(found(write_folder(tmp_path / "ada", files))) == ["ada"]


@pytest.mark.parametrize(
    "files",
    [
        {"ada.py": GAT, "bo.py": GIN},
        {"gat.py": GAT, "gin.py": GIN},
        {"ada.py": WHOLE, "bo.py": ""},
        {"ada.py": "import copy\n" + WHOLE, "copy.py": ""},
        {"ada.py": "import dgl\n" + WHOLE, "dgl.py": WHOLE},
        {"hw.ipynb": notebook([WHOLE]), "report.pdf": ""},
        {"hw.ipynb": notebook([WHOLE]), "hw.py": WHOLE},
        {"hw.py": "import utils\n" + WHOLE, "draft.py": WHOLE, "utils.py": ""},
        {"all/part1/models.py": GAT, "all/part2/models.py": GIN},
    ],
)
def test_the_teacher_is_asked_about_a_folder_that_may_be_either(tmp_path, files):
    folder = write_folder(tmp_path / "in", files)
    with pytest.raises(InputError, match=r"may be a class or one student.*--folders class"):
        found(folder)
    assert len(found(folder, folders="student")) == 1
    assert len(found(folder, folders="class")) > 1


PLAIN_CLASS = {"ada.py": WHOLE, "bo.py": WHOLE, "cy/hw.py": WHOLE}
DOWNLOAD = {"a_1_5_hw.py": WHOLE, "b_2_6_hw.py": WHOLE}


@pytest.mark.parametrize("write", [write_folder, write_zip])
@pytest.mark.parametrize("others", [PLAIN_CLASS, DOWNLOAD])
@pytest.mark.parametrize(
    "late",
    [
        {"late/di.py": WHOLE, "late/ed.py": GAT},
        {"late/di/hw.py": WHOLE, "late/ed/hw.py": WHOLE},
        {"late/notes.txt": "", "late/monday/di.py": WHOLE, "late/monday/ed.py": WHOLE},
    ],
)
def test_the_teacher_is_asked_about_a_subfolder_of_several_students(tmp_path, write, others, late):
    folder = write(tmp_path / "in", others | late)
    with pytest.raises(InputError, match=r"more than once within late\..*--folders class"):
        found(folder)
    assert "late" in found(folder, folders="class")


def test_the_teacher_is_asked_about_a_class_in_sections(tmp_path):
    files = {"monday/ada.py": GAT, "monday/bo.py": GAT, "friday/cy.py": GAT, "friday/di.py": GAT}
    with pytest.raises(InputError, match="more than once within friday, monday"):
        found(write_folder(tmp_path / "in", files))


def test_a_notebook_and_its_export_are_one_student_in_a_class(tmp_path):
    files = PLAIN_CLASS | {"cy/hw.ipynb": notebook([WHOLE])}
    assert list(found(write_folder(tmp_path / "in", files))) == ["ada.py", "bo.py", "cy"]


def test_a_draft_in_one_of_several_folders_is_no_second_student(tmp_path):
    write_folder(tmp_path, {"ada/hw.py": WHOLE, "ada/bo.py": WHOLE, "cy/hw.py": WHOLE})
    with pytest.raises(InputError, match="--folders"):
        found(tmp_path / "ada", tmp_path / "cy")


@pytest.mark.parametrize(
    "files",
    [
        {"hw_1_4711_ada.py": WHOLE, "hw_1_4712_bo.py": WHOLE},
        {"hw_1_4711_ada.py": GAT, "hw_1_4712_bo.py": ""},
        {"hw_1_4711_answer.py": WHOLE, "hw_1_4712_answer.py": WHOLE},
        {"hw_1_4711_ada.py": WHOLE, "hw_1_4712_bo.py": WHOLE, "lab_3_4713_cy.py": WHOLE},
    ],
)
def test_the_teacher_is_asked_about_names_that_may_not_be_canvass(tmp_path, files):
    folder = write_folder(tmp_path / "in", files)
    with pytest.raises(InputError, match=r"--folders class .* or --folders canvas"):
        found(folder)
    assert sorted(found(folder, folders="class")) == sorted(files)
    assert "hw_1" in found(folder, folders="canvas")
    assert "hw_1" in found(folder, roster={"1": ["H, W"]})


def test_a_download_inside_a_folder_is_not_one_student(tmp_path):
    (tmp_path / "in").mkdir()
    write_zip(tmp_path / "in/all", {"a_1_5_hw.py": WHOLE, "b_2_6_hw.py": WHOLE})
    with pytest.raises(InputError, match=r"holds only all\.zip"):
        found(tmp_path / "in")


def test_names_that_look_the_same_are_told_apart(tmp_path):
    download = write_zip(tmp_path / "all", {"zo\u00eb.py": WHOLE, "zoe\u0308.py": WHOLE})
    first, second = found(download)
    assert second == f"{first} (2)"


def test_equal_file_names_stay_apart(tmp_path):
    write_folder(tmp_path, {"a/hw.py": WHOLE, "b/hw.py": WHOLE, "c.py": WHOLE})
    paths = [tmp_path / name for name in ("a/hw.py", "b/hw.py", "c.py")]
    assert list(found(*paths)) == [str(paths[0]), str(paths[1]), "c.py"]


def test_a_zip_in_a_bulk_zip_is_one_students(tmp_path):
    good = write_zip(tmp_path / "good", {"hw/a.py": WHOLE}).read_bytes()
    bad = write_zip(tmp_path / "bad", {"../a.py": WHOLE}).read_bytes()
    students = found(
        write_zip(tmp_path / "all", {"a_1_5_x.zip": good, "b_2_6_x.zip": bad, "c_3_7_x.zip": "?"})
    )
    assert students["a_1"] == ["hw/a.py"]
    assert "escapes" in students["b_2"]
    assert "not a zip" in students["c_3"]


def test_a_damaged_zip_does_not_cost_the_work_beside_it(tmp_path):
    download = write_zip(tmp_path / "all", {"a_1_5_data.zip": "?", "a_1_6_hw.py": WHOLE})
    [student], unread = find_submissions([download], LECTURES, "canvas"), []
    assert list(student.read(unread.append)) == ["hw.py"]
    assert "cannot read data.zip" in unread[0]


def test_a_zip_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_ZIP_BYTES", 1 << 20)
    bomb = write_zip(tmp_path / "all", {"a.py": "#" * (2 << 20)})
    with pytest.raises(InputError, match="limit of 1 MB"):
        found(bomb)
    assert "limit of 1 MB" in found(bomb, tmp_path / "other.py")["all.zip"]


def test_a_link_cannot_hand_in_the_solution(tmp_path):
    write_folder(tmp_path, {"solution.py": WHOLE, "all/ada/": "", "all/bo.py": WHOLE})
    (tmp_path / "all/ada/hw.py").symlink_to(tmp_path / "solution.py")
    assert "link" in found(tmp_path / "all", folders="class")["ada"]


def test_a_students_files_may_import_one_another(grade, tmp_path):
    files = {
        "layers/attention.py": "from .tools import *\nwhile True: pass\n" + GAT,
        "layers/tools.py": "import torch, torch.nn.functional as F\nfrom torch import nn\n"
        "from utils import softmax\ndata = open('cora')",
        "utils.py": "from torch_geometric.utils import softmax",
        "gin.ipynb": "{",
        "main.py": "from layers.attention import GATLayer",
        "old.py": "def readout(x, batch, kind): return x",
        "readout.py": "import torch\n" + RIGHT["readout"][0],
        "starter.py": "def readout(x, batch, kind):\n    raise NotImplementedError",
    }
    write_folder(tmp_path / "ada", files)
    result = grade({}, "ada", "--folders", "student")["ada"]
    assert (result["gat"]["score"], result["readout"]["score"], result["score"]) == (25, 10, 35)
    assert "That in readout.py was marked" in result["readout"]["review"][0]
    assert "GINLayer is not defined. A file was left out: gin.ipynb" in result["gin"]["feedback"]


def test_an_upload_that_canvas_renamed_can_still_be_imported(grade, tmp_path):
    files = {
        "ada_1_11_tools.py": "def pool(x, batch, kind): return x",
        "ada_1_12_tools-1.py": "import torch\n" + RIGHT["readout"][0].replace("readout", "pool"),
        "ada_1_13_hw-1.py": "from tools import pool\nreadout = pool",
    }
    assert grade({}, write_zip(tmp_path / "all", files))["ada_1"]["readout"]["score"] == 10


def test_a_gradebooks_ids_tell_a_groups_number_from_an_id(tmp_path):
    download = write_zip(tmp_path / "all", {"team_1_57_903_hw.py": WHOLE})
    for known, name in ("57", "team_1_57"), ("1", "team_1"):
        assert list(found(download, roster={known: []})) == [name]
    assert list(found(download, roster={"1": ["Team"], "57": []})) == ["team_1"]
    with pytest.raises(InputError, match="the ID 1 or 57"):
        found(download, roster={"1": [], "57": []})


def test_lateness_is_read_from_every_form_of_name(tmp_path):
    names = "LATE_anon_x1Y2z_5_a.py", "b_LATE_2_text.html", "c_3_6_late_a.py", "t_1_LATE_4_7_a.py"
    students = find_submissions([write_zip(tmp_path / "all", dict.fromkeys(names, ""))], LECTURES)
    late = {student.name: student.late for student in students}
    assert late == {"anon_x1Y2z": True, "b_2": True, "c_3": False, "t_1_4": True}
