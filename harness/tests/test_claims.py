"""One pytest item for each claim and device."""

from gnncheck.claims.pytest_items import claim_tests

test_claim = claim_tests()
