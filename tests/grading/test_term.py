"""From the teacher's notebook to the platform's gradebook."""

import csv
import io
import json
import os
import re
import shutil
import zipfile
from contextlib import chdir

import nbformat
import pytest
from nbclient import NotebookClient

import term
from coursework import script
from gnncheck.cli import run
from gnncheck.grading.records.overrides import apply_overrides
from gnncheck.grading.records.storing import locked
from gnncheck.reference.errors import InputError

NO_FORK = "import os, sys\ndel os.fork\nsys.modules['resource'] = sys.modules['fcntl'] = None"


@pytest.fixture(scope="module")
def handed_out(tmp_path_factory, fork_server):
    folder = tmp_path_factory.mktemp("term")
    term.write_assignment(folder / "hw")
    with chdir(folder):
        assert run(["assignment", "starter", "hw", "hw2.ipynb"]) == 0
    return folder


@pytest.fixture
def filled_in(handed_out):
    def fill(body):
        notebook = nbformat.read(handed_out / "hw2.ipynb", 4)
        for cell in notebook.cells:
            cell.source = cell.source.replace(term.GAP, body)
            cell.source = cell.source.replace("YOUR ANSWER HERE", "A mean <b>forgets</b>.")
        return notebook

    return fill


def rows(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff")), skipinitialspace=True))


def cells_by_student(text):
    """Each student's cells in either platform's table, by their headings."""
    header, *others = rows(text)
    identity = "ID" if "ID" in header else "Identifier"
    cells = [dict(zip(header, row, strict=True)) for row in others]
    return {own[identity]: own for own in cells if own[identity]}


def test_check_cells_run_in_a_kernel_that_cannot_fork(handed_out, filled_in):
    notebook = filled_in(f"print('noise')\n    {term.BACKWARDS}")
    nbformat.validate(notebook)
    (check,) = [cell for cell in notebook.cells if "check_task" in cell.source]
    assert "\n" not in check.source
    code = nbformat.v4.new_code_cell
    live = [term.definition(term.RIGHT), check.source, term.definition("1 / 0"), check.source]
    notebook.cells = [code(NO_FORK), *notebook.cells, *map(code, live)]
    notebook.nbformat_minor = 5
    NotebookClient(notebook, resources={"metadata": {"path": handed_out}}).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.source == check.source]
    [[wrong], [right], [crashing]] = outputs
    assert "messages go against the edge" in wrong.data["text/plain"]
    assert wrong.data["text/html"].count('<circle class="node"') == 2
    assert "neighbours: 6 of 6" in right.data["text/html"]
    assert "division by zero (in neighbour_sum, line 2)" in crashing.data["text/plain"]


PLATFORMS = {
    "Canvas": (
        term.CANVAS,
        [
            "müllerzoë_4101_9001_hw2.ipynb",
            "lijo_LATE_4102_9002_hw2-1.ipynb",
            "ngal_4104_9003_a.ipynb",
        ],
    ),
    "Moodle": (
        term.MOODLE,
        [
            f"{student}_assignsubmission_file/hw2.ipynb"
            for student in ("Zoë Müller_4101", "Jo Li_4102", "Al Ng_4104")
        ],
    ),
}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_download_ends_as_a_gradebook_with_its_overrides(
    command, tmp_path, handed_out, filled_in, platform
):
    export, names = PLATFORMS[platform]
    heading = "Homework 2 (502)" if platform == "Canvas" else "Grade"
    (tmp_path / "export.csv").write_text(export)
    with zipfile.ZipFile(tmp_path / "class.zip", "w") as archive:
        for name, body in zip(names, [term.RIGHT, term.RIGHT, term.BACKWARDS], strict=True):
            archive.writestr(name, nbformat.writes(filled_in(body)))

    def graded(overrides):
        (tmp_path / "overrides.csv").write_text(f"name,task,score,comment\n{overrides}")
        options = "--gradebook export.csv --csv import.csv --overrides overrides.csv"
        options += " --late-penalty 25 --json marks.json"
        done = command("grade", handed_out / "hw", "class.zip", *options.split())
        assert done.returncode == 0, done.stderr
        imported = cells_by_student((tmp_path / "import.csv").read_text())
        exported = cells_by_student(export)
        marks = []
        for student, before in exported.items():
            after = before | imported.get(student, {})
            marks.append(after[heading])
            assert after == before | {heading: after[heading]}
        return marks, done.stdout

    essays = "4101,essay,3.5,Clear\n4102,essay,2,\n"
    marks, printed = graded(essays)
    assert marks == ["9.50", "6.00", "3.00", ""]
    assert "_4104 has no final mark yet" in printed

    marks, printed = graded(essays + "4104,essay,1,\n4104,neighbours,5,Only the direction\n")
    assert marks == ["9.50", "6.00", "3.00", "6.00"]
    assert re.search(r"_4104 had [\d.]+, and now has 6\.", printed)
    assert (tmp_path / "import.csv.earlier/1/import.csv").exists()
    stored = json.loads((tmp_path / "marks.json").read_text())["submissions"]
    assert "Only the direction" in json.dumps(stored)


@pytest.fixture
def small_class(tmp_path, filled_in):
    (tmp_path / "class").mkdir()
    unsure = "import spektral  # </pre><script>alert(1)</script>"
    for name, body in ("ada", term.RIGHT), ("bo", term.BACKWARDS), ("<i>cy", unsure):
        nbformat.write(filled_in(body), tmp_path / f"class/{name}.ipynb")
    (tmp_path / "class/di.pdf").touch()


def test_a_group_is_marked_on_the_class_page_and_graded_with_its_file(
    command, tmp_path, handed_out, small_class, open_page
):
    shutil.copy(tmp_path / "class/bo.ipynb", tmp_path / "class/ed.ipynb")
    (tmp_path / "o.csv").write_text("name,task,score\nada,essay,4")
    options = ["--class-page", "class.html", "--html", "pages", "--overrides", "o.csv"]
    assert command("grade", handed_out / "hw", "class", *options).returncode == 0
    page = open_page(tmp_path / "class.html")
    assert "against the edge\nbo.ipynb" in page.inner_text("#mistakes")
    assert page.locator(".bands > div").last.inner_text().startswith("1\n")
    assert "di.pdf could not be marked" in page.inner_text("body")
    assert (tmp_path / page.get_attribute("#mistakes a", "href")).exists()

    page.click("#marks tr:has-text('<i>cy') [data-answer]")
    assert "import spektral  # </pre><script>" in page.inner_text("pre.work:visible")
    assert page.locator("i").count() == 0
    page.click(".entry:has-text('2×'):has-text('by hand')")
    essay = page.inner_text("pre.work:visible")
    assert "A mean <b>forgets</b>." in essay
    assert "Message passing" not in essay

    page.click(".entry:has-text('2×'):has-text('against the edge')")
    assert page.locator("svg.graph:visible").count() == 1
    page.keyboard.type("2.5")
    page.keyboard.press("Tab")
    page.keyboard.type("Only the direction")
    page.reload()
    with page.expect_download() as saving:
        page.click("#save")
    saving.value.save_as(tmp_path / "o.csv")
    assert command("grade", handed_out / "hw", "class", *options, "--csv", "m.csv").returncode == 0
    marks = csv.DictReader((tmp_path / "m.csv").read_text().splitlines())
    scores = {row["name"]: (row["neighbours"], row["essay"]) for row in marks}
    assert scores["ada.ipynb"] == ("6", "4")
    assert scores["bo.ipynb"] == scores["ed.ipynb"] == ("2.5", "")
    assert "Only the direction" in (tmp_path / "pages/ed.ipynb.html").read_text()


def test_earlier_results_outlive_a_failed_run_and_are_kept_by_a_finished_one(
    command, tmp_path, handed_out, small_class, monkeypatch
):
    line = ["grade", handed_out / "hw", "class", "--csv", "class/m.csv", "--html", "pages"]
    edited = [tmp_path / "class/m.csv", tmp_path / "pages/ada.ipynb.html"]
    for path in edited:
        path.parent.mkdir(exist_ok=True)
        path.write_text("by hand")
        path.chmod(0o600)

    def fail_at_the_last(result, *rest):
        if result.name == "di.pdf":
            raise InputError("the run fails")
        apply_overrides(result, *rest)

    with monkeypatch.context() as patch:
        patch.setattr("gnncheck.grading.records.overrides.apply_overrides", fail_at_the_last)
        assert command(*line).returncode == 2
    assert [path.read_text() for path in edited] == ["by hand"] * 2

    assert "kept in" in command(*line).stdout
    kept = list(tmp_path.glob("**/*.earlier/*/*"))
    assert [path.read_text() for path in kept] == ["by hand"] * 2
    assert edited[0].stat().st_mode & 0o777 == 0o600

    assert "kept in" not in command(*line).stdout
    assert len(rows(edited[0].read_text())) == 1 + 4


def test_a_second_run_on_one_output_is_refused(command, tmp_path):
    (tmp_path / "a.py").touch()
    with locked([tmp_path / "m.csv"]):
        done = command("grade", "lectures", "a.py", "--json", "m.json", "--csv", "m.csv")
    assert done.returncode == 2
    assert "another run of gnncheck is writing m.csv" in done.stderr
    assert os.listdir(tmp_path) == ["a.py"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_write_error_names_its_file(command, handed_out, tmp_path):
    (tmp_path / "a.py").write_text("k = 1")
    done = command("grade", handed_out / "hw", "a.py", "--json", "m.json", "--csv", "/dev/full")
    assert done.returncode == 2
    assert "cannot write /dev/full: No space left" in done.stderr


def test_trusted_work_is_marked_without_a_fork(command, tmp_path, without_fork, capsys):
    tasks = "graph_filter", "readout", "GINLayer"
    (tmp_path / "a.toml").write_text("".join(f"tasks.{t}.reference = '{t}'\n" for t in tasks))
    (tmp_path / "a.py").write_text(script(graph_filter="def graph_filter(*_):\n while 1: print()"))
    line = ["grade", "a.toml", "a.py", "--timeout", "1", "--json", "m.json"]
    assert run(line) == 2
    assert "--trust" in capsys.readouterr().err
    done = command(*line)  # With no fork, this adds --trust.
    assert "did NOT hold: reading" in done.stdout, done.stderr
    (result,) = json.loads((tmp_path / "m.json").read_text())["submissions"]
    assert [task["score"] for task in result["tasks"]] == [0, 10, 20]
    assert "time limit" in result["tasks"][0]["feedback"]
