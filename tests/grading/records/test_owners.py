"""In random classes with awkward names, each mark lands on its owner's row, or the run is refused.

No code is run: each file states the score that its owner should get.
"""

import csv
import io
import random
import re
import unicodedata
from dataclasses import dataclass

import pytest

from downloads import write_zip
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.intake.discovery import find_submissions
from gnncheck.grading.records.gradebooks.reading import read_gradebook
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.records.spreadsheets import sheet_text
from gnncheck.reference.errors import InputError

ASSIGNMENT = load_assignment("lectures")
CLASSES = 250
OUT_OF = 100

FIRST_NAMES = ["Ada", "Jo", "Zoë", "Jean-Luc", "J. R.", "明", "Late", "किरण"]
LAST_NAMES = ["Li", "O'Neil", "Müller", "St. John", "王", "Smith-Li", "Иванов"]
LOGINS = [
    *["ada", "ada.lovelace", "ada.l", "ada-l", "adal", "ada_l", "ada2", "ada.2", "a.da"],
    *["jo_li", "jo.li", "joli", "zoë", "zoe", "王明", "test", "main", "wl", "hw2", "2024"],
]
GROUPS = [
    *["Lab 1-12", "Lab 11-2", "Team 1.1", "Team 11", "Team_1", "Team 1", "team_2_3"],
    *["C++", "C", ".NET", "R&D", "Équipe 7", "第1组", "7", "Jo Li"],
]
FILES = ["hw.py", "hw-1.py", "2024_hw.py", "hw_2_3_final.py", "my.answer.py"]
MOODLE_HEADERS = {
    "Participant ": "Identifier,Full name,Username,Status,Group,Marker,Grade,Maximum grade",
    "Teilnehmer/in": "ID,Name,Anmeldename,Status,Gruppe,Bewerter/in,Bewertung,Bestwertung",
}


@dataclass
class Student:
    id: int
    first: str
    last: str
    login: str
    group: str

    @property
    def name(self):
        return f"{self.first} {self.last}"


def enrol(rng):
    size = rng.randint(3, 9)
    # Small ids collide with the numbers in names, and with the ids of groups.
    ids = rng.sample(rng.choice([range(1, 13), range(4000, 4020)]), size)
    logins, groups = rng.sample(LOGINS, size), rng.sample(GROUPS, 4)
    return [
        Student(each, rng.choice(FIRST_NAMES), rng.choice(LAST_NAMES), login, rng.choice(groups))
        for each, login in zip(ids, logins, strict=True)
    ]


def senders(rng, students, in_groups):
    """Those who hand in, each as the list of students that its mark is for."""
    members = {}
    for student in students:
        members.setdefault(student.group if in_groups else student.id, []).append(student)
    everybody = list(members.values())
    return rng.sample(everybody, max(len(everybody) - rng.randint(0, 2), 1))


def canvas_export(students):
    rows = [["Student", "ID", "SIS Login ID", "Section", "Homework (5)"]]
    rows.append(["Points Possible", "", "", "", OUT_OF])
    return rows + [[f"{s.last}, {s.first}", s.id, s.login, s.group, ""] for s in students]


def moodle_worksheet(rng, students, in_groups, participant):
    rows = [MOODLE_HEADERS[participant].split(",")]
    for s in students:
        marker = rng.choice(students).name
        rows.append([f"{participant}{s.id}", s.name, s.login, "-", s.group, marker, "", OUT_OF])
    return rows if in_groups else [row[:4] + row[5:] for row in rows]


def plain_class(rng, students):
    """The gradebook's rows, and for each sender their members and the paths of their files."""
    work = []
    for [student] in senders(rng, students, in_groups=False):
        name = rng.choice([student.login, student.login.upper(), student.login, str(student.id)])
        paths = rng.choice([[f"{name}.py"], [f"{name}/hw.py", f"{name}/utils.py"]])
        work.append(([student], paths))
    if rng.random() < 0.5:
        return canvas_export(students), work
    return moodle_worksheet(rng, students, False, "Participant "), work


def class_that_looks_like_canvas(rng, students):
    work = []
    for [student] in senders(rng, students, in_groups=False):
        start = rng.choice(["hw_2", "hw_2", "hw_2", "HW_2", "homework_2"])
        work.append(([student], [f"{start}_{student.id}_{student.login}.py"]))
    return canvas_export(students), work


def canvas_class(rng, students):
    in_groups = rng.random() < 0.4
    numbers = iter(range(90_000, 91_000))
    work = []
    for members in senders(rng, students, in_groups):
        student = rng.choice(members)  # Canvas names one, and gives the mark to the rest itself.
        name = student.group if in_groups else student.last + student.first
        start = re.sub(r"\W", "", name).lower() + rng.choice(["", "", "_LATE"])
        files = rng.sample(FILES, rng.choice([1, 1, 2]))
        work.append(([student], [f"{start}_{student.id}_{next(numbers)}_{file}" for file in files]))
    return canvas_export(students), work


def moodle_class(rng, students):
    in_groups = rng.random() < 0.4
    participant = rng.choice(list(MOODLE_HEADERS))
    is_anonymous = rng.random() < 0.2
    separator = rng.choice(["/", "_"])
    work = []
    for group_id, members in enumerate(senders(rng, students, in_groups), 1):
        if in_groups:
            name, number = members[0].group, group_id
        else:
            name, number = participant.strip() if is_anonymous else members[0].name, members[0].id
        name = re.sub("[&'/]", "", name.replace("_", " "))
        work.append((members, [f"{name}_{number}_assignsubmission_file{separator}hw.py"]))
    return moodle_worksheet(rng, students, in_groups, participant), work


def graded(folder, rows, files):
    """The marks that land, by the ids of their rows, and the names of work said to have no row."""
    (folder / "export.csv").write_text(sheet_text(rows), encoding="utf-8")
    book = read_gradebook(folder / "export.csv", None, "Homework")
    found = find_submissions([write_zip(folder / "class", files)], ASSIGNMENT, roster=book.roster)
    results = []
    for submission in book.match(found):
        scores = set(re.findall(r"# score (\d+)", str(submission.read())))
        assert len(scores) == 1, f"{submission.name} joins several senders"
        results.append(StudentMarks(submission.name, [Mark("task", int(scores.pop()), OUT_OF)]))

    text, notes = book.filled(found, results)
    marks = {}
    for row in csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))):
        identifier = row.get("Identifier") or row["ID"]
        mark = row.get("Homework (5)") or row.get("Grade") or row.get("Bewertung")
        if identifier and mark:
            marks[int(re.sub(r"\D", "", identifier))] = float(mark)
    return marks, [note for note in notes if "has no row" in note]


# Names that only look like Canvas's are nobody's in the gradebook, so all those may be refused.
@pytest.mark.parametrize(
    ("make_class", "least_share_graded"),
    [
        (plain_class, 0.8),
        (canvas_class, 0.8),
        (moodle_class, 0.9),
        (class_that_looks_like_canvas, 0),
    ],
)
def test_each_mark_lands_on_its_owners_row(tmp_path, make_class, least_share_graded):
    graded_in_full = 0
    for seed in range(CLASSES):
        rng = random.Random(seed)
        rows, work = make_class(rng, enrol(rng))
        normal_form = rng.choice(["NFC", "NFD"])
        files, due = {}, {}
        for score, (members, paths) in enumerate(work, 1):
            due |= {student.id: score for student in members}
            for path in paths:
                code = "" if path.endswith("utils.py") else "def readout(): pass"
                files[unicodedata.normalize(normal_form, path)] = f"# score {score}\n{code}"
        try:
            marks, without_a_row = graded(tmp_path, rows, files)
        except InputError:
            continue
        assert marks.items() <= due.items(), f"seed {seed}: a mark went to the wrong student"
        missing = set(due.values()) - set(marks.values())
        assert len(without_a_row) == len(missing), f"seed {seed}: a mark was lost in silence"
        assert marks == {each: score for each, score in due.items() if score not in missing}
        graded_in_full += marks == due
    assert graded_in_full >= least_share_graded * CLASSES
