"""Which claims a run is about, as plain values that need no torch."""

from dataclasses import dataclass

from gnncheck.properties.claims.outcome import Conclusion


@dataclass(frozen=True)
class Options:
    """Which claims to run, and how. No ``names`` means all."""

    names: tuple[str, ...] = ()
    part: int | None = None
    seed: int = 0
    device: str = "cpu"
    profile: str = "default"


@dataclass(frozen=True)
class Entry:
    """A claim as the catalogue lists it."""

    id: str
    statement: str
    expected: Conclusion
    topic_title: str
