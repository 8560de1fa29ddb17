"""Reads the examples of a page, for the tests that run them and the script that draws them."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?( output)?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(gnncheck|pytest|python3 bootstrap\.py(?= check)) (.*)$", re.MULTILINE)


class File(NamedTuple):
    """A block with a title, which is saved under that name."""

    path: str
    text: str

    def save(self, folder: Path) -> None:
        path = folder / self.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text, encoding="utf-8")


class Code(NamedTuple):
    """A Python block."""

    text: str


class Command(NamedTuple):
    """A gnncheck or pytest line of an sh block. It exits with 0, or with N after ``# exit N``."""

    program: str
    arguments: list[str]
    status: int


class Output(NamedTuple):
    """A block marked ``output``: pieces of what the step before it prints, parted by ``...``."""

    pieces: list[str]


def steps(page: Path) -> Iterator[File | Code | Command | Output]:
    for language, title, is_output, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            yield File(title, text)
        elif is_output:
            yield Output([piece.strip() for piece in re.split(r"\n|\.\.\.", text)])
        elif language == "python":
            yield Code(text)
        elif language == "sh":
            for program, rest in COMMAND.findall(text.replace("\\\n", "")):
                status = re.search(r"# exit (\d+)", rest)
                words = shlex.split(rest, comments=True)
                yield Command(program, words, int(status[1]) if status else 0)
