"""Runs the examples of the manual, each page in an empty folder.

Python blocks share a namespace. docs/tools/page_steps.py says what the other blocks do.
"""

import re
import sys
import types
from pathlib import Path

import pytest

import make_api
from gnncheck.frameworks.registry import BACKENDS
from gnncheck.properties.laws.registry import LAWS
from page_steps import BLOCK, Code, Command, File, steps

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """A module for the page's code. The laws, backends and modules that it adds go with it."""
    module, laws = types.ModuleType("manual"), dict(LAWS)
    monkeypatch.setitem(sys.modules, "manual", module)
    monkeypatch.syspath_prepend(tmp_path)
    backends = dict(BACKENDS)
    yield vars(module)
    LAWS.clear()
    LAWS.update(laws)
    BACKENDS.clear()
    BACKENDS.update(backends)
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("page", [p for p in PAGES if list(steps(p))], ids=lambda page: page.name)
def test_examples_run(page, namespace, cli, python, tmp_path, capsys):
    for optional in set(re.findall(r"^import (dgl|jax|jraph)$", page.read_text("utf-8"), re.M)):
        pytest.importorskip(optional)
    printed = ""
    for step in steps(page):
        if isinstance(step, File):
            step.save(tmp_path)
        elif isinstance(step, Code):
            exec(compile(step.text, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif isinstance(step, Command):
            if step.program == "pytest":
                done = python("-m", "pytest", *step.arguments)
            else:
                done = cli(*step.arguments)
            printed = done.stdout + done.stderr
            assert done.returncode == step.status, printed
        else:
            for piece in step.pieces:
                assert " ".join(piece.split()) in " ".join(printed.split()), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_is_listed_and_its_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in prose(PAGES[0])
    for link, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"


def test_every_law_is_in_the_manual():
    text = prose(ROOT / "docs" / "laws.md")
    assert [name for name in LAWS if f"`{name}`" not in text] == []


def test_the_api_reference_is_up_to_date():
    is_current = make_api.PAGE.read_text(encoding="utf-8") == make_api.page()
    assert is_current, "run python docs/tools/make_api.py"


def test_every_public_name_has_a_docstring_of_its_own():
    # A dataclass without one is given its signature in its place.
    missing = re.findall(r"^- \*\*`(\w+).*`\*\*: (?:\1\(.*)?$", make_api.page(), re.MULTILINE)
    assert missing == []
