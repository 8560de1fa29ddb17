"""Decides the mark for one task, and words its feedback."""
