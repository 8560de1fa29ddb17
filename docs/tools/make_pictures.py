"""Draws the pictures of the two tutorials, by running their examples. It needs chromium."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.text import Text

from page_steps import Command, File, steps

DOCS = Path(__file__).parents[1]
PICTURES = DOCS / "pictures"


def run_until(page: Path, word: str, folder: Path) -> Text:
    """Follow the page to its first command with this word. Gives that command and its output."""
    for step in steps(page):
        if isinstance(step, File):
            step.save(folder)
        elif isinstance(step, Command):
            done = subprocess.run(
                [sys.executable, "-m", step.program, *step.arguments],
                cwd=folder,
                env={**os.environ, "FORCE_COLOR": "1", "TERM": "xterm-256color"},
                stdout=subprocess.PIPE,
                encoding="utf-8",
            )
            if done.returncode != step.status:
                sys.exit(f"{page.name}: {step} exited with {done.returncode}")
            if word in step.arguments:
                line = shlex.join([step.program, *step.arguments])
                return Text.from_ansi(f"$ {line}\n{done.stdout.rstrip()}")
    sys.exit(f"{page.name} has no command with {word}")


def draw_terminal(text: Text, path: Path) -> None:
    console = Console(record=True, width=104, file=io.StringIO())
    console.print(text)
    svg = console.export_svg(title="", unique_id="terminal")
    without_web_fonts = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    path.write_text(without_web_fonts, encoding="utf-8")


def draw_page(page: Path, path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 860, "height": 200})
        tab.goto(page.as_uri())
        tab.screenshot(path=path, full_page=True)
        browser.close()


def main() -> None:
    PICTURES.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        text = run_until(DOCS / "tutorial.md", "check", Path(folder))
        draw_terminal(text, PICTURES / "check.svg")
    with TemporaryDirectory() as folder:
        run_until(DOCS / "first-assignment.md", "--html", Path(folder))
        draw_page(Path(folder, "feedback", "ada.py.html"), PICTURES / "feedback.png")


if __name__ == "__main__":
    main()
