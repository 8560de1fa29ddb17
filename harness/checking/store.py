"""The folder in which one check leaves its counterexamples for the next to try first."""

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import Counterexample, read_counterexamples
from gnncheck.xyz import has_ase


class Store:
    """One model's counterexamples, in a file for each law. With no folder, nothing is kept.

    Args:
        identity: tells apart models that have the same name.
    """

    def __init__(self, folder: Path | str | None, model_name: str, identity: str) -> None:
        self._folder = folder
        self._prefix = _file_prefix(model_name, identity)
        self._read: dict[str, Counterexample | None] = {}

    def path(self, law: str) -> Path | None:
        if not self._folder:
            return None
        safe_name = re.sub(r"[^a-zA-Z0-9_]", "_", law)
        return Path(self._folder, f"{self._prefix}-{safe_name}.json")

    def earlier(self, law: str) -> Counterexample | None:
        """What an earlier check saved. The file is read once, before this check writes to it."""
        if law not in self._read:
            self._read[law] = None
            path = self.path(law)
            if path is not None:
                # A missing or damaged file costs nothing, since the search runs anyway.
                with suppress(InputError, ValueError):
                    [self._read[law]] = read_counterexamples(path)
        return self._read[law]

    def save(self, law: str, found: Counterexample) -> None:
        """Write it as JSON. Atoms are also written as XYZ, for viewers, if ASE is installed."""
        path = self.path(law)
        if path is None:
            return
        found.save(path)
        if found.structures and has_ase():
            found.save(path.with_suffix(".xyz"))


def _file_prefix(model_name: str, identity: str) -> str:
    """For ``net.py:Net(4, 16)``, this is ``Net-`` and eight digits of a hash."""
    without_arguments = model_name.partition("(")[0]
    without_file = without_arguments.rpartition(":")[2]
    stem = re.sub(r"\W+", "_", without_file, flags=re.ASCII)
    digest = sha256(f"{model_name}\n{identity}".encode(errors="replace")).hexdigest()
    return f"{stem[:40]}-{digest[:8]}"
