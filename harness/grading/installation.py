"""The code that decides marks: gnncheck's own files, and the libraries that it computes with."""

import hashlib
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

_PACKAGES = ("gnncheck", "gnncheck.properties", "gnncheck.generators", "gnncheck.reference")
_PACKAGE_FILES = (".py", ".pyi", ".toml", ".html", ".css", ".js")


def own_files() -> Iterator[tuple[str, bytes]]:
    """Each file of gnncheck, by its path once installed."""
    for package in _PACKAGES:
        folder = Path(import_module(package).__path__[0])
        for path in sorted(folder.rglob("*")):
            if path.suffix in _PACKAGE_FILES:
                installed = Path(*package.split("."), path.relative_to(folder))
                yield installed.as_posix(), path.read_bytes()


def code_digest() -> str:
    """Changes with any file of gnncheck, with Python, and with the installed packages."""
    digest = hashlib.sha256(sys.version.encode())
    for name, content in own_files():
        digest.update(name.encode() + content)
    # Any package counts: a student may have lost marks because it was missing.
    packages = {f"{package.name} {package.version}" for package in metadata.distributions()}
    digest.update(repr(sorted(packages)).encode())
    return digest.hexdigest()
