"""What students get of a teacher's notebook, and how they check themselves."""

import json
import random

import pytest
import torch

import gnncheck
import term
from coursework import RIGHT
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.authoring.handout import as_notebook_file, as_script, code_of, with_checks
from gnncheck.grading.authoring.markers import without_answers
from gnncheck.grading.jobs import starter
from gnncheck.reference.errors import InputError
from term import cell, definition

GAP = "# YOUR CODE HERE\nraise NotImplementedError"
PROSE_GAP = "YOUR ANSWER HERE"


def handed_out(*cells):
    flat = [{**each, "source": "".join(each["source"])} for each in cells]
    return [each["source"] for each in without_answers(flat)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a\n### BEGIN SOLUTION\nSECRET\n### END SOLUTION\nb", f"a\n{GAP}\nb"),
        ("# begin solution\r\nSECRET\r\n# end solution\r", GAP),
        ("a\n### BEGIN HIDDEN TESTS\nSECRET\n### END HIDDEN TESTS", "a"),
        ("a\n# BEGIN IGNORE\nSECRET\n# END IGNORE\nSECRET # IGNORE\nSECRET # SEED", "a"),
        ("a, b[0] = SECRET(k=1) # SOLUTION", "a, b[0] = ..."),
        ("  SECRET(k=1)  # SOLUTION\n  return SECRET == 1 #SOLUTION", "  ...\n  return ..."),
        ("if SECRET: k = 1 # SOLUTION\nSECRET # SOLUTION NO PROMPT", "..."),
        (
            '# BEGIN SOLUTION NO PROMPT\nSECRET\n# END SOLUTION\n""" # BEGIN PROMPT\nk = ...\n'
            '"""; # END PROMPT',
            "k = ...",
        ),
        ("# SOLUTION\nk = SECRET  # SOLUTION (two points)", "# SOLUTION\nk = ..."),
        ("# We begin solution design here.", "# We begin solution design here."),
    ],
)
def test_marked_code_is_taken_out(source, expected):
    assert handed_out(cell("code", source)) == [expected]


def test_nbgraders_cells_are_blanked():
    answer = {"nbgrader": {"solution": True}}
    assert handed_out(
        cell("code", "SECRET", **answer),
        cell("markdown", "SECRET", **answer),
        cell("markdown", "Why?\n=== BEGIN MARK SCHEME ===\nSECRET\n=== END MARK SCHEME ==="),
    ) == [GAP, PROSE_GAP, "Why?"]


@pytest.mark.parametrize("fenced", [False, True])
def test_otters_blocks_of_cells_are_taken_out(fenced):
    def raw(text):
        return cell("markdown", f"```otter\n{text}\n```") if fenced else cell("raw", text)

    assert handed_out(
        raw("# ASSIGNMENT CONFIG\nseed: SECRET"),
        raw("# BEGIN QUESTION\nname: q1"),
        cell("markdown", "Why?"),
        raw("# BEGIN SOLUTION"),
        cell("markdown", "SECRET"),
        cell("code", "k = SECRET # SOLUTION"),
        raw("# END SOLUTION"),
        raw("# BEGIN TESTS"),
        cell("code", "k == SECRET"),
        raw("# END TESTS"),
        raw("# END QUESTION"),
        cell("code", "## Ignore ##\nSECRET"),
        cell("markdown", "<div>\n<strong>SOLUTION</strong>: SECRET</div>"),
        cell("markdown", "SECRET", tags=["otter_assign_solution_cell"]),
    ) == ["Why?", PROSE_GAP, "k = ...", PROSE_GAP, PROSE_GAP]


@pytest.mark.parametrize(
    "broken",
    [
        cell("code", "### BEGIN SOLUTION\nSECRET"),
        cell("code", "SECRET\n### END SOLUTION"),
        cell("raw", "# END TESTS"),
    ],
)
def test_a_marker_without_its_partner_is_refused(broken):
    with pytest.raises(InputError, match=r"^cell 2, line \d: \w+ \w+ has no"):
        handed_out(cell("code", ""), broken)


def test_a_marker_in_a_script_is_placed_by_its_line():
    with pytest.raises(InputError, match=r"^line 2: BEGIN SOLUTION has no END"):
        handed_out(cell("code", "a\n# BEGIN SOLUTION\nb\n# BEGIN SOLUTION\n# END SOLUTION"))


def starter_of(folder, cells=None):
    assignment = load_assignment(str(term.write_assignment(folder, cells)))
    return assignment, starter(assignment)


def test_the_starter_keeps_the_prose_and_nothing_of_the_answers(tmp_path):
    assignment, notebook = starter_of(tmp_path)
    text = as_notebook_file(with_checks(notebook, assignment.tasks, "p.json"))
    assert [each["source"] for each in json.loads(text)["cells"]] == [
        "# Message passing\n\nSum each node's in-neighbours.",
        "import torch",
        definition(term.GAP),
        "import gnncheck",
        'gnncheck.check_task("p.json", "neighbours", neighbour_sum)',
        "Why a sum?",
        PROSE_GAP,
    ]
    assert "SECRET" not in text
    assert "# Why a sum?" in as_script(notebook)
    compile(as_script(notebook), "starter.py", "exec")


def test_wording_that_the_teachers_file_lacks_is_added(tmp_path):
    cells = [cell("code", f"import torch\n{definition(term.RIGHT)}  # SOLUTION")]
    toml = term.TOML.replace("directed = true", "description = 'Add them up.'")
    notebook = starter(load_assignment(str(term.write_assignment(tmp_path, cells, toml))))
    assert [each["source"] for each in notebook["cells"]] == [
        f"import torch\n# neighbours, 6 points\n#\n# Add them up.\n{definition('return ...')}",
        "## essay, 4 points\n\nWhy a sum?",
        PROSE_GAP,
    ]


def test_a_definition_that_is_all_answer_gets_its_stub_in_place(tmp_path):
    answer = cell("code", definition(term.RIGHT), nbgrader={"solution": True})
    _, notebook = starter_of(tmp_path, [cell("code", "import torch"), answer, cell("code", "1")])
    assert [code.split("\n")[0] for code in code_of(notebook)] == [
        "import torch",
        "def neighbour_sum(x, edge_index):",
        "1",
    ]


def test_what_only_marking_uses_is_not_handed_out(command, tmp_path):
    keys = "cases = 'draw'\ncompare = 'is_right'\nalso = ['other']\n"
    cells = [
        "import torch\nWIDTH, values = 3, 0",
        definition(f"{term.RIGHT}  # SOLUTION"),
        definition(term.RIGHT, "other"),
        "def edges(rng): return torch.tensor(rng.integers(4, size=(2, 5)))",
        "def draw(rng): return {'x': torch.randn(4, WIDTH), 'edge_index': edges(rng)}",
        "def is_right(expected, actual, x, edge_index):\n"
        "    return torch.allclose(neighbour_sum(x, edge_index), actual, atol=1e-4)",
        "print(WIDTH, other)  # Try some edges.",
    ]
    toml = term.TOML.replace("directed = true\n", keys)
    term.write_assignment(tmp_path / "hw", [cell("code", code) for code in cells], toml)
    done = command("assignment", "starter", "hw", "hw2.ipynb")
    assert "no check cell for the assignment's task neighbours" in done.stdout, done.stderr
    stored = json.loads((tmp_path / "hw2.ipynb").read_text())
    assert code_of(stored) == [cells[0], definition("return ..."), cells[-1]]


def test_an_answer_that_the_markers_miss_is_not_handed_out(tmp_path):
    cells = [cell("code", "import torch\nk = 1 # SOLUTION"), cell("code", definition(term.RIGHT))]
    with pytest.raises(InputError, match="Put more of neighbour_sum between"):
        starter_of(tmp_path, cells)


def test_a_solution_without_markers_gives_a_plain_starter(tmp_path):
    _, notebook = starter_of(tmp_path, [cell("code", f"import torch\n{definition(term.RIGHT)}")])
    assert "index_add" not in as_notebook_file(notebook)
    assert "Why a sum?" in as_notebook_file(notebook)


@pytest.mark.parametrize(
    ("table", "message"),
    [("by_hand = 'yes'", "true or false"), ("by_hand = true\npoint = 3", "mean points")],
)
def test_a_faulty_task_by_hand_is_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        load_assignment(str(term.write_assignment(tmp_path, toml=f"[tasks.essay]\n{table}")))


def test_a_check_leaves_the_session_as_it_was(capsys):
    namespace = {"torch": torch}
    exec(RIGHT["readout"][0], namespace)

    def readout(x, batch, kind):
        print(random.random(), torch.rand(1))
        return namespace["readout"](x, batch, kind)

    before = random.getstate(), torch.get_rng_state().tolist()
    assert gnncheck.check_task("lectures", "readout", readout).ok
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert not capsys.readouterr().out


def test_an_interrupt_ends_the_check():
    def readout(x, batch, kind):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gnncheck.check_task("lectures", "readout", readout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gone.json", "gat", len), "on Colab, upload it"),
        (("lectures", "gta", len), "the tasks are graph_filter"),
        (("lectures", "gat", torch.nn.ReLU()), "give the class ReLU"),
    ],
)
def test_a_check_that_cannot_run_says_why(arguments, message):
    with pytest.raises(InputError, match=message):
        gnncheck.check_task(*arguments)
