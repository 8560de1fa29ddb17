"""All claims, found by reading the modules of each part's subpackage.

A subpackage's ``TOPICS`` maps each topic to its title, in the order of teaching.
"""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import walk_packages

from gnncheck.properties.claims.claim import Claim
from gnncheck.reference.errors import InputError

PARTS = {1: f"{__package__}.lectures", 2: f"{__package__}.beyond"}


def all_claims(part: int | None = None) -> dict[str, Claim]:
    """The claims of one part, or of all, by id."""
    if part is not None and part not in PARTS:
        raise InputError(f"there is no part {part}: use {' or '.join(map(str, PARTS))}")
    packages = PARTS.values() if part is None else [PARTS[part]]
    return {claim.id: claim for package in packages for claim in _claims_in(package)}


def find_claim(id: str) -> Claim:
    """The claim with this id."""
    claims = all_claims()
    if id not in claims:
        raise _unknown(id, claims)
    return claims[id]


def select_claims(names: Iterable[str] = (), part: int | None = None) -> list[Claim]:
    """The claims with any of these ids or topics, or all if none is named, in teaching order."""
    claims, wanted = all_claims(part).values(), list(names)
    known = {name for claim in claims for name in (claim.id, claim.topic)}
    for name in wanted:
        if name not in known:
            raise _unknown(name, known, "" if part is None else f" in part {part}")
    return [claim for claim in claims if not wanted or claim.id in wanted or claim.topic in wanted]


def topic_title(topic: str) -> str:
    return next((_topics(p)[topic] for p in PARTS.values() if topic in _topics(p)), topic)


def _unknown(name: str, known: Iterable[str], where: str = "") -> InputError:
    near = get_close_matches(name.lower(), sorted(known))
    hint = f"did you mean {' or '.join(near)}?" if near else "see `gnncheck claims --list`"
    return InputError(f"unknown claim or topic {name!r}{where}: {hint}")


def _topics(package: str) -> Mapping[str, str]:
    return getattr(import_module(package), "TOPICS", {}) if find_spec(package) else {}


@cache
def _claims_in(package: str) -> list[Claim]:
    if find_spec(package) is None:
        return []
    claims: dict[str, Claim] = {}
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, Claim) and claims.setdefault(value.id, value) is not value:
                raise RuntimeError(f"two claims have the id {value.id}")
    rank = {topic: place for place, topic in enumerate(_topics(package))}
    return sorted(claims.values(), key=lambda claim: rank.get(claim.topic, len(rank)))
