import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

# Set before torch loads: test workers share the cores, and one thread rounds one way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("repository", derandomize=True, deadline=None, database=None)
settings.load_profile("repository")

pytest_plugins = ["pytester"]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process and in tmp_path, which saves importing torch again."""
    from gnncheck.cli import run

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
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
