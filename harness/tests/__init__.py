"""The tests that are installed with the package: run them with ``pytest --pyargs gnncheck``."""
