"""Proposes specs for a model with no example, from its arguments' names and its layers' widths."""
