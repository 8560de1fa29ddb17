"""Where a checked model came from: Python, pytest or the command line.

A report needs to know, so that it can tell its reader how to see a failure again.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

from gnncheck.options import Options

#: Options that the line which repeats a failure either spells out or does not need.
_NOT_PASSED_ON = ("laws", "seed", "store", "expected_failures", "strict", "budget")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The defaults are for a model that was passed in from Python.

    Attributes:
        name: what to call the model, if not by its class or function.
        building: code that defines ``model``, for the top of a script that shows a failure.
        rebuilding: code that gives a new instance of it.
        request: the target and the settings, if ``gnncheck replay`` can load it from them.
        command: takes a law's name and ``strict``, and gives the command that checks it again.
        identity: tells apart the saved counterexamples of models that have one name.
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

        rest = "".join(f", {name}=..." for name in options if name not in _NOT_PASSED_ON)
        if strict:
            rest += ", strict=True"
        seed = options.get("seed") or 0
        if is_pair:
            function = "equivalent" if law == "equivalent" else "same"
            return f"gnncheck.{function}(model, other{rest}, seed={seed})"
        return f"gnncheck.check(model, laws=[{law!r}]{rest}, seed={seed})"
