"""The two jobs of ``gnncheck claims`` that need torch: listing the claims, and running one.

They may run in a worker process, so they take and give plain values. A *component* is a layer or
function that the user gave in place of ours, and a *target* is text that names one: ``net.py:GIN``.
"""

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
from gnncheck.properties.claims.result import ClaimResult
from gnncheck.properties.claims.search import run_claim
from gnncheck.properties.engine.devices import CPU, one_thread, resolve_device
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError

# Workers are forked from a process that has imported this module, so they all start warm.
all_claims()
atlas(num_nodes=1)  # This loads the whole atlas of small graphs.


def selected(options: ClaimOptions) -> list[Claim]:
    """The claims that were named. With components, only those that use one."""
    claims = select_claims(options.names, options.part)
    if not options.components:
        return claims

    ids: set[str] = set()
    for name in options.components:
        using = find_component(name).claims
        if not any(claim.id in using for claim in claims):
            raise InputError(f"none of these claims uses {name}. Those that do: {', '.join(using)}")
        ids.update(using)
    return [claim for claim in claims if claim.id in ids]


def entries(options: ClaimOptions) -> list[ListedClaim]:
    """What a report needs to know of each selected claim, before any has run."""
    resolve_device(options.device)  # Report a missing device once, and not for each claim.
    return [_listed(claim) for claim in selected(options)]


def _listed(claim: Claim) -> ListedClaim:
    docstring = inspect.getdoc(claim.test) or ""
    return ListedClaim(
        claim.id,
        claim.statement,
        claim.expected,
        topic_title(claim.topic),
        why=" ".join(docstring.split()),
        code=code_of(claim.test),
    )


def result(options: ClaimOptions, id: str) -> ClaimResult:
    """Run the claim with this id."""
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
    # A worker on another machine may not have the folder that the command was run in.
    folder = options.folder if options.folder.is_dir() else "."
    with chdir(folder):
        return {
            name: _load(theirs) if isinstance(theirs, str) else theirs
            for name, theirs in options.components.items()
        }


def _load(text: str) -> Any:
    """The class or function that a target names. Keywords after it are passed to every call."""
    target = Target.parse(text)
    with seeded(0, CPU, text):
        found = target.definition()

    # A step after the name is an attribute, as text, or a call, as its arguments and keywords.
    for step in target.steps[1:]:
        if isinstance(step, str):
            raise _not_a_definition(text)
        arguments, keywords = step
        if arguments:
            raise _not_a_definition(text)
        found = partial(found, **keywords)
    return found


def _not_a_definition(text: str) -> InputError:
    return InputError(
        f"{text}: name a class or a function, with keyword arguments at most. The claims "
        "build it in many sizes"
    )
