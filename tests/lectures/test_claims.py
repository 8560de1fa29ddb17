"""The installed items, run from the checkout too."""

from gnncheck.tests.test_claims import pytest_generate_tests, test_claim

__all__ = ["pytest_generate_tests", "test_claim"]
