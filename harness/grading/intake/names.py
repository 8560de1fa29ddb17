"""How people's names are compared. A name is always taken whole, with its dots and hyphens."""

import unicodedata
from pathlib import PurePosixPath

from gnncheck.text import printable

#: The suffixes that are taken for file types. Any other may be part of a name: ada.lovelace.
_FILE_TYPES = frozenset(
    {".py", ".ipynb", ".zip", ".7z", ".rar", ".pdf", ".doc", ".docx", ".html", ".md", ".txt"}
)


def folded(text: str) -> str:
    """The text in a form for comparing, which ignores letter case, spacing and Unicode form."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words)


def composed(name: str) -> str:
    """The name with each accent joined to its letter. macOS stores them apart."""
    return unicodedata.normalize("NFC", name)


def shown(name: str) -> str:
    """The name as results give it, so that names which look the same are the same."""
    return printable(composed(name))


def without_file_type(file_name: str) -> str:
    """The name without a known file type: ``ada.lovelace.py`` gives ``ada.lovelace``."""
    path = PurePosixPath(file_name)
    return path.stem if path.suffix.lower() in _FILE_TYPES else file_name
