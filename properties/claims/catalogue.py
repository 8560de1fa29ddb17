"""Finds the built-in claims, by id, by topic or by part of the course.

Each part is a subpackage, and its claims are found by importing all its modules. A claim's id is
``topic.name``. The subpackage's ``TOPICS`` gives each topic's title, in the order of teaching.
"""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pkgutil import walk_packages

from gnncheck.properties.claims.claim import Claim
from gnncheck.reference.errors import InputError

PARTS = {1: f"{__package__}.lectures", 2: f"{__package__}.beyond"}


def all_claims(part: int | None = None) -> dict[str, Claim]:
    """The claims of one part, or of all, by id."""
    if part is None:
        packages = list(PARTS.values())
    elif part in PARTS:
        packages = [PARTS[part]]
    else:
        raise InputError(f"there is no part {part}: use {' or '.join(map(str, PARTS))}")
    return {claim.id: claim for package in packages for claim in _claims_in(package)}


def find_claim(id: str) -> Claim:
    """The claim with this id."""
    claims = all_claims()
    if id not in claims:
        raise _unknown(id, claims)
    return claims[id]


def select_claims(names: Iterable[str] = (), part: int | None = None) -> list[Claim]:
    """The claims with any of these ids or topics, or all if none is named, in teaching order."""
    claims = list(all_claims(part).values())
    wanted = list(names)
    if not wanted:
        return claims

    known = {claim.id for claim in claims} | {claim.topic for claim in claims}
    for name in wanted:
        if name not in known:
            where = "" if part is None else f" in part {part}"
            raise _unknown(name, known, where)
    return [claim for claim in claims if claim.id in wanted or claim.topic in wanted]


def topic_title(topic: str) -> str:
    """The heading for a topic. One that no part lists is its own heading."""
    for package in PARTS.values():
        titles = _topics(package)
        if topic in titles:
            return titles[topic]
    return topic


def _unknown(name: str, known: Iterable[str], where: str = "") -> InputError:
    near = get_close_matches(name.lower(), sorted(known))
    hint = f"did you mean {' or '.join(near)}?" if near else "see `gnncheck claims --list`"
    return InputError(f"unknown claim or topic {name!r}{where}: {hint}")


def _topics(package: str) -> Mapping[str, str]:
    titles: Mapping[str, str] = import_module(package).TOPICS
    return titles


@cache
def _claims_in(package: str) -> list[Claim]:
    """The claims in a package's modules, in the order of its topics."""
    claims: dict[str, Claim] = {}
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        for value in vars(import_module(module.name)).values():
            if not isinstance(value, Claim):
                continue
            # The same claim is seen twice if one module imports it from another.
            if value.id in claims and claims[value.id] is not value:
                raise RuntimeError(f"two claims have the id {value.id}")
            claims[value.id] = value

    rank = {topic: place for place, topic in enumerate(_topics(package))}
    last = len(rank)
    return sorted(claims.values(), key=lambda claim: rank.get(claim.topic, last))
