"""Small connected graphs to be counted, with their orbits and a plan for finding each copy once."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs import basic
from gnncheck.reference.graphs.convert import edges_of
from gnncheck.reference.graphs.graph import Graph

#: A pattern's symmetries are found by trying every permutation.
MAX_PATTERN_NODES = 8
_BUILDERS = {"cycle": basic.cycle, "clique": basic.complete, "path": basic.path, "star": basic.star}


@dataclass(frozen=True)
class MatchStep:
    """What the next node of a copy must be to the earlier ones, which are given by their step."""

    linked: tuple[int, ...]
    unlinked: tuple[int, ...]
    #: It must have a higher number than these. That leaves one match of each copy.
    above: tuple[int, ...]
    orbit: int


@dataclass(frozen=True, eq=False)
class Pattern:
    """A graph to count. ``orbits`` are ordered by their lowest node."""

    orbits: tuple[tuple[int, ...], ...]
    steps: tuple[MatchStep, ...]


def as_pattern(pattern: Any) -> Pattern:
    """From a graph, or a name: ``triangle``, or ``cycle``, ``clique``, ``path`` or ``star`` and
    a number of nodes, as in ``cycle5``."""
    if isinstance(pattern, Pattern):
        return pattern
    if isinstance(pattern, str):
        return _named(pattern)
    n, sources, targets = edges_of(pattern)
    return _planned(n, sources.tobytes(), targets.tobytes())


@lru_cache(maxsize=256)
def _named(name: str) -> Pattern:
    match = re.fullmatch(r"([a-z]+)([0-9]{1,9})", name.lower().replace("triangle", "clique3"))
    family, size = (match[1], int(match[2])) if match else ("", 0)
    is_short_cycle = family == "cycle" and size < 3
    if family not in _BUILDERS or is_short_cycle:
        raise InputError(
            f"{name!r} is not a pattern: give a graph, triangle, or one of {', '.join(_BUILDERS)} "
            "with its number of nodes, such as cycle5"
        )
    _check_size(size)
    return as_pattern(_BUILDERS[family](size))


def _check_size(n: int) -> None:
    if not 2 <= n <= MAX_PATTERN_NODES:
        raise InputError(f"a pattern must have 2 to {MAX_PATTERN_NODES} nodes, got {n}")


@lru_cache(maxsize=256)
def _planned(n: int, sources: bytes, targets: bytes) -> Pattern:
    _check_size(n)
    edges = np.frombuffer(sources + targets, np.int64).reshape(2, -1)
    linked = Graph(n, edges, directed=True).adjacency()
    if (linked != linked.T).any() or linked.trace() or linked.max() > 1:
        raise InputError("a pattern must be undirected, with no self-loop or repeated edge")
    maps = np.array(list(permutations(range(n))))  # [n!, n]
    renumbered = linked[maps[:, :, None], maps[:, None]]  # [n!, n, n]
    symmetries = maps[(renumbered == linked).all(axis=(1, 2))]
    lowest = symmetries.min(axis=0)  # For each node, the lowest one of its orbit.
    leaders, orbit_of = np.unique(lowest, return_inverse=True)

    # The most constrained node comes next, so that few partial copies are kept.
    order: list[int] = []
    for _ in range(n):
        rest = [v for v in range(n) if v not in order]
        order.append(max(rest, key=lambda v: (linked[v, order].sum(), linked[v].sum())))

    # Each node in turn must be the lowest of those that the remaining symmetries can swap it with.
    above: list[list[int]] = [[] for _ in range(n)]
    steps = []
    for place, v in enumerate(order):
        near = linked[v, order[:place]]
        if place and not near.any():
            raise InputError("a pattern must be connected")
        with_edge = tuple(np.flatnonzero(near == 1).tolist())
        without = tuple(np.flatnonzero(near == 0).tolist())
        steps.append(MatchStep(with_edge, without, tuple(above[v]), int(orbit_of[v])))
        for other in set(symmetries[:, v].tolist()) - {v}:
            above[other].append(place)
        symmetries = symmetries[symmetries[:, v] == v]
    orbits = tuple(tuple(np.flatnonzero(lowest == leader).tolist()) for leader in leaders)
    return Pattern(orbits, tuple(steps))
