import sys

import pytest


@pytest.fixture(autouse=True, scope="module")
def quick_compilation():
    """These tests compile many small programs, and run each once."""
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_disable_most_optimizations", True)
