"""The installed items, run from the checkout too."""

from gnncheck.tests.test_claims import test_claim

__all__ = ["test_claim"]
