"""Where a model came from, and so how its failures are saved and checked again."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from shlex import quote
from typing import Any

from gnncheck.options import Options

_INCIDENTAL = ("laws", "seed", "store", "expected_failures", "strict", "budget")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a model came from, for the commands and scripts that reproduce its failures.

    Attributes:
        building: code that defines ``model``.
        rebuilding: code that gives a new instance of it.
        command: gives the command that checks a law again, strictly or not.
        identity: tells apart models of one name in the store.
    """

    name: str | None = None
    building: str = "# model = ... (your model, with the same weights)"
    rebuilding: str = "new_model()"
    request: Mapping[str, Any] | None = None
    command: Callable[[str, bool], str] | None = None
    identity: str = ""

    def way_to_repeat(
        self, law: str, options: Options, saved: Path | None, *, strict: bool, is_pair: bool
    ) -> str:
        """A command or a line of Python that shows a law's failure again."""
        if saved is not None and self.request is not None:
            return f"gnncheck replay {quote(str(saved))}"
        if self.command is not None:
            return self.command(law, strict)
        rest = "".join(f", {name}=..." for name in options if name not in _INCIDENTAL)
        if strict:
            rest += ", strict=True"
        seed = options.get("seed") or 0
        if is_pair:
            return f"gnncheck.same(model, other{rest}, seed={seed})"
        return f"gnncheck.check(model, laws=[{law!r}]{rest}, seed={seed})"

    def file_in(self, store: Path | str, model: str, law: str) -> Path:
        """Where the counterexample of this model and law is kept."""
        stem = re.sub(r"\W+", "_", model.partition("(")[0].rpartition(":")[2], flags=re.ASCII)[:40]
        digest = sha256(f"{model}\n{self.identity}".encode(errors="replace")).hexdigest()
        return Path(store, f"{stem}-{digest[:8]}-{re.sub(r'[^a-zA-Z0-9_]', '_', law)}.json")
