"""gnncheck.parametrize, and the cost of the plugin to those who do not use it."""

import pytest

# pytester unloads whatever a test was first to import, and torch does not survive that.
import gnncheck.checking.pytest_items  # noqa: F401

SUITE = """
import json, os, pathlib
import torch
import gnncheck

def sound(x, adj):
    return adj @ x + x

def leaky(x, edge_index):
    return x + x.mean(0)

@gnncheck.parametrize(sound, leaky, lambda x: 0 * x, laws=["batching", "edge_order"])
def test_laws(case):
    pathlib.Path(f"{os.environ.get('RUN')}-{case}.json").write_text(json.dumps(case.result().to_dict()))
    case.run()
"""


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_suite=SUITE)
    return pytester.runpytest_inprocess


def test_one_item_for_each_model_and_law(run):
    result = run("-v")
    result.assert_outcomes(passed=2, failed=2, skipped=2)
    result.stdout.fnmatch_lines(
        [
            "*test_laws?leaky-batching? FAILED*",
            "batching failed: *",
            "*reproduce*pytest 'test_suite.py::test_laws?leaky-batching?' --gnncheck-seed 0",
            "batching inconclusive: *constant*",
        ]
    )


def test_an_expected_failure_xfails_and_a_stale_one_fails(run, pytester):
    table = '[tool.gnncheck.models.{}]\nexpected_failures.batching = "known"\n'
    pytester.makepyprojecttoml(table.format("leaky") + table.format("sound"))
    result = run("-k", "batching and not lambda")
    result.assert_outcomes(xfailed=1, failed=1)
    result.stdout.fnmatch_lines(["*remove the expected failure*"])


def test_another_projects_properties_may_be_anything(pytester):
    pytester.makepyfile(
        """
        def test_one(request):
            request.node.user_properties += [{"ticket": 1}, "word", 3, (1, 2, 3), None]
        """
    )
    assert pytester.runpytest_inprocess().ret == pytest.ExitCode.OK


def test_a_missing_device_is_an_error(run):
    assert run("--gnncheck-device", "cuda:99").ret == pytest.ExitCode.USAGE_ERROR


def test_the_device_option_runs_everything_there(run, device):
    run("--gnncheck-device", device, "-k", "sound").assert_outcomes(passed=1, skipped=1)


def test_xdist_gives_the_same_results(run, pytester, monkeypatch):
    pytester.makepyprojecttoml("[tool.gnncheck]\nstore = false")
    monkeypatch.setenv("RUN", "one")
    run("--gnncheck-seed", "7")
    monkeypatch.setenv("RUN", "two")
    pytester.runpytest_subprocess("-n", "2", "--gnncheck-seed", "7").assert_outcomes(2, 2, 2)
    one, two = (
        [p.read_text() for p in sorted(pytester.path.glob(f"{n}-*"))] for n in ("one", "two")
    )
    assert len(one) == 6
    assert one == two


def test_torch_is_not_imported_until_it_is_needed(python, tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): assert True")
    script = """
import sys, pytest, gnncheck
from gnncheck.cli import run
assert pytest.main(["-q", "test_other.py"]) == 0
for command in ("check", "replay", "claims", "expressivity", "grade", "assignment"):
    assert run([command, "--help"]) == 0
    assert run([command, "--no-such-option"]) == 2
assert run(["--help"]) == 0
assert run(["check", "no target"]) == 2
assert "torch" not in sys.modules
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr


def test_advice_passes_and_is_listed_at_the_end(pytester):
    pytester.makepyfile(
        """
        import gnncheck

        @gnncheck.parametrize(lambda x, edge_index: x.tanh(), features=2)
        def test_laws(case):
            case.run()
        """
    )
    result = pytester.runpytest("-k", "uses_graph")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*gnncheck advice*", "*uses_graph: removing every edge*"])


def test_a_failed_assert_shows_the_whole_report(pytester):
    pytester.makepyfile(
        """
        import gnncheck

        def test_it():
            assert gnncheck.check(lambda x, adj: adj @ x / adj.sum(1)[:, None], laws=["finite"]).ok
        """
    )
    pytester.runpytest_inprocess().stdout.fnmatch_lines(["*- gnncheck -*", "*usual cause*"])
