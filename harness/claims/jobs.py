"""The work of ``gnncheck claims`` that needs torch. It runs wherever the claims run."""

import inspect
import sys
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from functools import partial
from typing import Any

from gnncheck.claims.listing import code_of
from gnncheck.claims.selection import ClaimOptions, ListedClaim
from gnncheck.generators.families import atlas
from gnncheck.loading.targets import Target
from gnncheck.properties.claims.catalogue import all_claims, find_claim, select_claims, topic_title
from gnncheck.properties.claims.claim import Claim
from gnncheck.properties.claims.components import find_component
from gnncheck.properties.claims.outcome import ClaimOutcome
from gnncheck.properties.claims.search import run_claim
from gnncheck.properties.engine.devices import CPU, one_thread, resolve_device
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError

# Workers are forked from a process that has imported this module, so they all start warm.
all_claims()
atlas(1)


def selected(options: ClaimOptions) -> list[Claim]:
    """The claims that were named. With components, only those that use one."""
    claims = select_claims(options.names, options.part)
    for name in options.components:
        using = find_component(name).claims
        if not any(claim.id in using for claim in claims):
            raise InputError(f"none of these claims uses {name}. Those that do: {', '.join(using)}")
    if not options.components:
        return claims
    ids = {id for name in options.components for id in find_component(name).claims}
    return [claim for claim in claims if claim.id in ids]


def entries(options: ClaimOptions) -> list[ListedClaim]:
    resolve_device(options.device)
    return [
        ListedClaim(
            claim.id,
            claim.statement,
            claim.expected,
            topic_title(claim.topic),
            why=" ".join((inspect.getdoc(claim.test) or "").split()),
            code=code_of(claim.test),
        )
        for claim in selected(options)
    ]


def outcome(options: ClaimOptions, id: str) -> ClaimOutcome:
    # What the user's code prints must not land in a report piped from stdout.
    with one_thread(), redirect_stdout(sys.stderr):
        return run_claim(
            find_claim(id),
            seed=options.seed,
            device=options.device,
            profile=options.profile,
            components=load_components(options),
        )


def load_components(options: ClaimOptions) -> dict[str, Callable[..., Any]]:
    """The user's components, with each target loaded."""
    with chdir(options.folder if options.folder.is_dir() else "."):
        return {
            name: _load(theirs) if isinstance(theirs, str) else theirs
            for name, theirs in options.components.items()
        }


def _load(text: str) -> Any:
    """The class or function that a target names. Keywords after it are passed to every call."""
    target = Target.parse(text)
    with seeded(0, CPU, text):
        found = target.definition()
    for step in target.steps[1:]:
        if isinstance(step, str) or step[0]:
            raise InputError(
                f"{text}: name a class or a function, with keyword arguments at most. The claims "
                "build it in many sizes"
            )
        found = partial(found, **step[1])
    return found
