"""Under random file operations and Ctrl-C, every byte that was there is still at its path."""

import json

import pytest

import random_scripts
from gnncheck.processes import has_safe_fork
from gnncheck.terminal import Exit


@pytest.fixture
def trials(python, tmp_path):
    if not has_safe_fork():
        pytest.skip("the commands are forked")

    def run(count, *options):
        done = python(random_scripts.__file__, tmp_path, count, *options)
        assert done.returncode == 0, done.stderr
        found = [json.loads(line) for line in done.stdout.splitlines()]
        assert [trial["started"] for trial in found] == [True] * count
        return found

    return run


def test_random_scripts_lose_nothing(trials):
    found = trials(50)
    assert [trial for trial in found if trial["lost"]] == []
    assert {Exit.COULD_NOT_RUN, Exit.INTERRUPTED} <= {trial["status"] for trial in found}


def test_the_same_scripts_lose_files_without_the_guard(trials):
    uninterrupted = trials(6, "--allow-writes")[::2]
    assert all(set(trial["lost"]) - {"out", "out/log", "out/deep"} for trial in uninterrupted)
