"""Proposes a spec for a model. Nothing outside this package reads an argument's name."""
