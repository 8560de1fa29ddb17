"""Keeps what a script trained on and scored, in memory that does not grow with the epochs."""
