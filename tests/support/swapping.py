"""Showing that a claim can fail, by running it on a broken component."""

import sys

from gnncheck.properties.claims.catalogue import find_claim
from gnncheck.properties.claims.search import run_claim


def run_with(monkeypatch, claim_id, component, broken):
    """The claim's result when the claims' modules see `broken` in place of `component`.

    The reference and the generators keep the real one, so nothing broken stays in their caches.
    """
    claim = find_claim(claim_id)
    places = [
        (module, name)
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("gnncheck.properties.claims.")
        for name, value in vars(module).items()
        if value is component
    ]
    assert places, f"no claim uses {component}"
    for module, name in places:
        monkeypatch.setattr(module, name, broken)
    return run_claim(claim, profile="quick")
