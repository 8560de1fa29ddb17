"""Runs the examples of the manual, each page in an empty folder.

Python blocks share a namespace. In an sh block, gnncheck and pytest commands are run and must exit
with 0, or with N after `# exit N`. A block with a title is saved under that name.
"""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from gnncheck.properties.laws.registry import LAWS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(gnncheck|pytest|python3 bootstrap\.py(?= check)) (.*)$", re.MULTILINE)


def has_examples(page):
    return "```python" in (text := page.read_text()) or COMMAND.search(text)


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """A module for the page's code. The laws and modules that it adds go with it."""
    module, laws = types.ModuleType("manual"), dict(LAWS)
    monkeypatch.setitem(sys.modules, "manual", module)
    monkeypatch.syspath_prepend(tmp_path)
    yield vars(module)
    LAWS.clear()
    LAWS.update(laws)
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, namespace, cli, python):
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "sh":
            for program, rest in COMMAND.findall(text.replace("\\\n", "")):
                words = shlex.split(rest, comments=True)
                done = python("-m", "pytest", *words) if program == "pytest" else cli(*words)
                status = re.search(r"# exit (\d+)", rest)
                assert done.returncode == int(status[1] if status else 0), done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_is_listed_and_its_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", BLOCK.sub("", page.read_text())):
        assert (page.parent / link).exists(), link


def test_every_law_is_in_the_manual():
    text = (ROOT / "docs" / "laws.md").read_text()
    assert [name for name in LAWS if f"`{name}`" not in text] == []
