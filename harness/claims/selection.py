"""Plain values that say which claims to run, and what the catalogue lists. They need no torch.

A *component* is a reference layer or function, such as ``GINLayer``, that the user may replace with
their own. A *target* is text that names theirs, such as ``mine.py:MyGIN``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from gnncheck.properties.claims.result import Conclusion
from gnncheck.reference.errors import InputError

#: For a component's name, the user's own: a class or a function, or a target that names one.
Components: TypeAlias = Mapping[str, Callable[..., Any] | str]


@dataclass(frozen=True)
class ClaimOptions:
    """Which claims to run, and how. It can be sent to a worker.

    Attributes:
        names: ids or topics. With none, all claims are run.
        part: only those of part 1 of the course, up to GIN, or of part 2, beyond it.
        folder: what the paths in targets are relative to.
    """

    names: tuple[str, ...] = ()
    part: int | None = None
    seed: int = 0
    device: str = "cpu"
    profile: str = "default"
    components: Components = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd)

    @property
    def component_names(self) -> dict[str, str]:
        """What to call each of the user's components in a report."""
        names = {}
        for name, theirs in self.components.items():
            if isinstance(theirs, str):
                names[name] = theirs
            else:
                names[name] = getattr(theirs, "__name__", repr(theirs))
        return names


@dataclass(frozen=True)
class ListedClaim:
    """A claim as the catalogue lists it.

    Attributes:
        why: a sentence or two on why it is true or false.
        code: the source of its test, and then of each helper that the test calls.
    """

    id: str
    statement: str
    expected: Conclusion
    topic_title: str
    why: str = ""
    code: tuple[str, ...] = ()


def parse_components(pairs: list[str] | None) -> dict[str, str]:
    """Read the ``COMPONENT=TARGET`` pairs of a command line."""
    components: dict[str, str] = {}
    for pair in pairs or ():
        name, _, target = map(str.strip, pair.partition("="))
        if not name.isidentifier() or not target:
            raise InputError(f"{pair!r} is not COMPONENT=TARGET, as in GINLayer=mine.py:MyGIN")
        if name in components and components[name] != target:
            raise InputError(f"{name} is given twice: try one at a time")
        components[name] = target
    return components
