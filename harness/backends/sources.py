"""Names a line of code for a report."""

import os
from pathlib import Path

from gnncheck.installed import INSTALLED


def short_source(file: str, line: int) -> str:
    return f"{short_path(file)}:{line}"


def short_path(file: str) -> str:
    """Without the folder of installed packages or the working one."""
    for folder in (*INSTALLED, str(Path.cwd())):
        file = file.removeprefix(folder + os.sep)
    return file
