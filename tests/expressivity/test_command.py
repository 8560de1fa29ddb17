import json
import shutil
import subprocess
from pathlib import Path

import pytest

from gnncheck import InputError, expressivity
from gnncheck.generators.families import atlas
from gnncheck.generators.ladder import RUNGS

MODELS = Path(__file__).parents[1] / "support" / "power_models.py"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "easy.g6").write_text("Ch\nCs\nBw\nC~\n")
    (tmp_path / "hard.g6").write_text("E{Sw\nEFz_\nEwCW\nEhEG\n")
    (tmp_path / "six.g6").write_text("\n".join(graph.to_graph6() for graph in atlas(6)))


@pytest.fixture
def stored(cli, files):
    def run(*arguments, status=0):
        result = cli("expressivity", *arguments, "--json", "out.json")
        assert result.returncode == status, result.stderr
        return json.loads(Path("out.json").read_text())

    return run


def test_pairs(cli, stored):
    result = stored("distance-wl", "--pairs", "easy.g6", "hard.g6")
    assert result["format"] == 1
    assert result["sets"][1] == {
        "name": "hard.g6",
        "pairs": 2,
        "separated": 1,
        "tied": 1,
        "inconclusive": 0,
        "verdicts": ["tied", "separated"],
    }
    assert result["smallest_unsplit"]["name"] == "pair 1 of hard.g6"
    table = cli("expressivity", "distance-wl", "--pairs", "easy.g6", "hard.g6").stdout
    assert ["all", "4", "3", "1", "0"] in [line.split() for line in table.splitlines()]


def test_all_against_all(stored):
    [result] = stored("wl", "--graphs", "six.g6")["sets"]
    keys = ("graphs", "pairs", "separated", "tied", "graphs_with_a_tie", "classes")
    assert [result[key] for key in keys] == [156, 12090, 12086, 4, 8, 152]
    assert stored("wl", "--graphs", "six.g6", "--rounds", 0)["sets"][0]["tied"] == 12090


def test_best_accuracy(stored):
    Path("classes.txt").write_bytes(b"\xef\xbb\xbftriangles\r\nnone\r\ntriangles\r\nnone \r\n\r\n")
    for test, best in (("wl", 0.5), ("distance-wl", 0.75), ("fwl2", 1)):
        [result] = stored(test, "--graphs", "hard.g6", "--classes", "classes.txt")["sets"]
        assert result["best_accuracy"] == best


@pytest.mark.skipif(not shutil.which("nauty-geng"), reason="no nauty-geng on PATH")
def test_published_counts_for_the_connected_graphs_on_8_nodes(stored):
    Path("8c.g6").write_bytes(subprocess.check_output(["nauty-geng", "-qc", "8"]))
    runs = [("wl", "--rounds", k) for k in range(1, 5)] + [("wl",), ("fwl2",)]
    tied = [stored(*run, "--graphs", "8c.g6")["sets"][0]["tied"] for run in runs]
    assert tied == [293364, 3752, 478, 320, 312, 0]


@pytest.mark.parametrize("test", RUNGS[1:-1])
def test_each_test_stands_on_its_own_rung(test):
    report, place = expressivity(test), RUNGS.index(test)
    assert (report.reaches, report.exceeds) == (test, RUNGS[place - 1])
    assert [bool(rung.separated) for rung in report.sets] == [k <= place for k in range(len(RUNGS))]


@pytest.mark.parametrize("matrix", ["adjacency", "laplacian", "signless"])
def test_a_spectrum_is_on_no_rung(matrix):
    report = expressivity(f"{matrix}-spectrum")
    assert (report.reaches, report.exceeds) == (None, "distance-wl")
    assert "also separates a pair that distance-wl ties" in str(report)


def test_a_model_and_its_exit_status(stored):
    assert stored(f"{MODELS}:ClosedWalks", "--pairs", "hard.g6")["sets"][0]["separated"] == 2
    noisy = stored(f'{MODELS}:PooledGIN(extra="random")', "--pairs", "hard.g6", status=3)
    assert noisy["sets"][0]["inconclusive"] == 2


def test_workers_give_the_same_json(python, files):
    # In a process of its own, whose first run decides what the workers preload.
    script = f"""
from gnncheck import expressivity
from gnncheck.power import measure
from gnncheck.reference.isomorphism import ties

measure.TEST_JOB_SECONDS = measure.MODEL_JOB_SECONDS = 1e-9
ties._BATCH_BYTES = 20_000
for target in {[f"{MODELS}:Float32GIN(2)", "fwl2"]}:
    one, two = (expressivity(target, graphs="six.g6", draws=1, workers=k) for k in (1, 2))
    assert one.to_dict() == two.to_dict() and one.total("separated") > 12000
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_a_dask_cluster_gives_the_same_json(stored):
    distributed = pytest.importorskip("distributed")
    arguments = "distance-wl", "--pairs", "easy.g6", "hard.g6"
    with distributed.LocalCluster(n_workers=1, dashboard_address=None) as dask:
        assert stored(*arguments, "--scheduler", dask.scheduler_address) == stored(*arguments)
        assert dask.scheduler.n_tasks > 0


@pytest.mark.parametrize(
    ("content", "arguments", "problem"),
    [
        ("Ch\nCs\nBw\n", ["wl", "--pairs"], "odd number of graphs, 3"),
        ("Ch\nCs\nnot a graph\n", ["wl", "--graphs"], "given.g6, line 3"),
        ("\n\n", ["wl", "--graphs"], "given.g6 holds no graphs"),
        (None, ["wl", "--pairs"], "No such file"),
        ("Ch\n:~A??\n", ["fwl3", "--pairs"], "graph 2: fwl3 on a graph of 8,192 nodes would need"),
        ("Ch\nCs\n", ["fwl2", "--max-memory", "1e-9", "--pairs"], "over the limit"),
        ("Ch\nCs\n", ["fwl2", "--max-memory", "nan", "--pairs"], "a positive number"),
        ("Ch\nCs\n", ["3-wl", "--pairs"], "nor an exact test: wl, "),
        ("Ch\nCs\n", ["wl", "--rounds=-1", "--pairs"], "rounds must be"),
        ("Ch\nCs\n", ["wl", "--workers", "0", "--pairs"], "at least 1"),
        ("a\nb\n", ["wl", "--graphs", "hard.g6", "--classes"], "4 graphs, but there are 2 classes"),
        ("a\nb\n", ["wl", "--pairs", "hard.g6", "--classes"], "needs --graphs"),
    ],
)
def test_bad_input(cli, files, content, arguments, problem):
    if content is not None:
        Path("given.g6").write_text(content)
    result = cli("expressivity", *arguments, "given.g6", "--json", "out.json")
    assert result.returncode == 2
    assert problem in result.stderr
    assert not Path("out.json").exists()


@pytest.mark.parametrize(
    "options",
    [{"pairs": []}, {"pairs": {}}, {"pairs": [("Bw",)]}, {"graphs": atlas(3)[0]}, {"graphs": [1]}],
)
def test_bad_input_from_python(options):
    with pytest.raises(InputError):
        expressivity("wl", **options)


def test_exact_tests_import_no_torch(python, files):
    script = (
        "import sys, gnncheck.cli\n"
        "for test in ('wl', 'fwl3', 'laplacian-spectrum'):\n"
        "    assert gnncheck.cli.run(['expressivity', test, '--html', 'page.html']) == 0\n"
        "assert not {'torch', 'hypothesis'} & set(sys.modules)"
    )
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_the_pages(cli, files, open_page, tmp_path):
    assert cli("expressivity", "wl", "--html", "ladder.html").returncode == 0
    page = open_page(tmp_path / "ladder.html")
    assert page.locator(".ladder li.all a").all_inner_texts() == ["degrees", "wl"]
    assert page.locator("svg.graph").count() == 2 * expressivity("wl").total("pairs")

    Path("hard.g6").rename("<img src=x>.g6")
    assert (
        cli("expressivity", "wl", "--pairs", "<img src=x>.g6", "--html", "own.html").returncode == 0
    )
    page = open_page(tmp_path / "own.html")
    assert page.locator("td").first.inner_text() == "<img src=x>.g6"
    assert page.locator(".pair").count() == 2
