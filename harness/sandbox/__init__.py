"""Runs code that is not trusted in a confined process. It knows nothing of marks."""
