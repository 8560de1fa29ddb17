import json
import os
from functools import partial
from multiprocessing import forkserver

import pytest


@pytest.fixture(scope="session")
def fork_server():
    """A process's first run fixes what its fork server has loaded, so start one for grading."""
    forkserver._forkserver._stop()
    before = dict(os.environ)
    os.environ["TEACHERS_TOKEN"] = "hunter2"
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def command(cli, fork_server):
    return cli


@pytest.fixture
def grade(command, tmp_path):
    """Writes the files, grades them, and gives each submission's JSON by its name."""

    def call(files, *options, assignment="lectures"):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        done = command("grade", assignment, *files, *options, "--json", "marks.json")
        assert done.returncode == 0, done.stderr
        submissions = json.loads((tmp_path / "marks.json").read_text())["submissions"]
        return {
            each["name"]: {**each, **{task["task"]: task for task in each["tasks"]}}
            for each in submissions
        }

    return call


@pytest.fixture
def set_task(tmp_path):
    from setting import OneTask

    return partial(OneTask, tmp_path)
