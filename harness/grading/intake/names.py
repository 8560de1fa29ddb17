"""How people's names are compared. A name is always taken whole, with its dots and hyphens."""

import unicodedata
from pathlib import PurePosixPath

from gnncheck.text import printable

#: Any other ending may be part of a name, as in ada.lovelace.
_FILE_TYPES = frozenset(
    {".py", ".ipynb", ".zip", ".7z", ".rar", ".pdf", ".doc", ".docx", ".html", ".md", ".txt"}
)


def folded(text: str) -> str:
    """Text for comparing: the same in any case and spacing, however its letters are composed."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words)


def composed(name: str) -> str:
    """The name with each accent joined to its letter. macOS stores them apart."""
    return unicodedata.normalize("NFC", name)


def shown(name: str) -> str:
    """The name as results give it, so that names which look the same are the same."""
    return printable(composed(name))


def without_file_type(file_name: str) -> str:
    """ada.lovelace for ada.lovelace.py, and for ada.lovelace too."""
    path = PurePosixPath(file_name)
    return path.stem if path.suffix.lower() in _FILE_TYPES else file_name
