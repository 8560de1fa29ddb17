"""Keeps what a run trained on and scored, in memory that does not grow with the epochs."""
