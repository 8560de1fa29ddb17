import gc
import os
import shutil
import subprocess
import sys
import threading
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from gnncheck.processes import has_safe_fork

# Set before torch loads: test workers share the cores, and one thread rounds one way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Most of the heap is imported code, which each search for garbage would scan in vain.
gc.set_threshold(20_000)

settings.register_profile("repository", derandomize=True, deadline=None, database=None)
settings.load_profile("repository")

pytest_plugins = ["pytester"]
WITHOUT_FORK = Path(__file__).parent / "support" / "without_fork"


def pytest_addoption(parser):
    parser.addoption(
        "--without-fork", action="store_true", help="spawn every process, as Windows and macOS do"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "confined: tests confined grading, which needs Linux's fork")
    if config.getoption("without_fork"):
        remove_fork(pytest.MonkeyPatch())


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("confined") and not has_safe_fork():
        pytest.skip("confined grading needs Linux's fork")


def remove_fork(monkeypatch):
    """From this process, and from every Python that it starts."""
    monkeypatch.setenv("PYTHONPATH", str(WITHOUT_FORK), prepend=os.pathsep)
    for name in ("fork", "setsid", "killpg"):
        monkeypatch.delattr(os, name, raising=False)


@pytest.fixture(autouse=True, scope="session")
def pyg_in_the_fork_server():
    """The first job fixes what the server loads. Without PyG, many later jobs would import it."""
    preload = forkserver.set_forkserver_preload

    def with_pyg(modules):
        preload([*modules, "torch_geometric"])

    with mock.patch.object(forkserver, "set_forkserver_preload", with_pyg):
        yield


@pytest.fixture(autouse=True)
def without_earlier_threads():
    """Hides idle threads that earlier tests left behind, as Dask's client does.

    Beside another thread a check takes another, slower way to float64. So without this, what a
    test runs would depend on the order of the tests.
    """
    earlier = set(threading.enumerate()) - {threading.current_thread()}

    def active_count():
        return len(set(threading.enumerate()) - earlier)

    with mock.patch.object(threading, "active_count", active_count):
        yield


@pytest.fixture
def without_fork(monkeypatch):
    remove_fork(monkeypatch)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def without_unused(monkeypatch):
    """Checks leave ``report.unused`` empty, which takes many calls to fill for some models."""
    monkeypatch.setattr("gnncheck.checking.checker._ABOUT_USE", ())


@pytest.fixture
def named_laws_only(monkeypatch, without_unused):
    """For checks of named laws, on models that are neither random nor stateful.

    Every check first searches for those two faults, to keep them from spilling into other laws.
    """
    from gnncheck.properties.laws.registry import known_laws

    def without_remedies():
        return [law for law in known_laws() if law.remedy is None]

    monkeypatch.setattr("gnncheck.checking.checker.known_laws", without_remedies)


@pytest.fixture
def verdicts_only(monkeypatch, without_unused):
    """For a test of what a search finds: its failures are neither shrunk nor explained."""
    from gnncheck.properties.engine.search import Search
    from gnncheck.reports.counterexample import Counterexample

    def unexplained(model, law, case, given):
        return Counterexample(law=law.name, graphs=case.graphs)

    monkeypatch.setattr(Search, "shrunk", lambda self, law, case: case)
    monkeypatch.setattr("gnncheck.checking.law_runner.explain", unexplained)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process and in tmp_path, which saves importing torch again."""
    from gnncheck.cli import run

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        if arguments[:1] == ("grade",) and not has_safe_fork():
            arguments += ("--trust",)
        status = run([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return call


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter in tmp_path."""

    def call(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return call


@pytest.fixture
def open_page():
    """Opens an HTML file in Chromium, and fails if it logs an error or asks for anything else."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    complaints = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def load(path):
            page = browser.new_page()
            page.on("pageerror", lambda error: complaints.append(error))
            page.on("console", lambda message: complaints.append(message.text))
            page.on("request", lambda r: r.url == path.as_uri() or complaints.append(r.url))
            page.goto(path.as_uri())
            return page

        yield load
        browser.close()
    assert not complaints
