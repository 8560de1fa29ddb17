"""Checks a model against the laws, and explains and reports what it finds."""
