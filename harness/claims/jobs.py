"""The work of ``gnncheck claims`` that needs torch. It runs wherever the claims run."""

from gnncheck.claims.selection import Entry, Options
from gnncheck.generators.families import atlas
from gnncheck.properties.claims.catalogue import all_claims, find_claim, select_claims, topic_title
from gnncheck.properties.claims.outcome import ClaimOutcome
from gnncheck.properties.claims.search import run_claim
from gnncheck.properties.engine.devices import one_thread, resolve_device

# Workers are forked from a process that has imported this module, so they all start warm.
all_claims()
atlas(1)


def entries(options: Options) -> list[Entry]:
    resolve_device(options.device)
    return [
        Entry(claim.id, claim.statement, claim.expected, topic_title(claim.topic))
        for claim in select_claims(options.names, options.part)
    ]


def outcome(options: Options, id: str) -> ClaimOutcome:
    with one_thread():
        claim = find_claim(id)
        return run_claim(claim, seed=options.seed, device=options.device, profile=options.profile)
