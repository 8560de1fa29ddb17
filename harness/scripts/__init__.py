"""``gnncheck watch``: takes a model and its real calls from a running script."""
