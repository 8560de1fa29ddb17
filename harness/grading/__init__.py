"""Marks coursework by its behaviour. docs/grading.md shows how the modules fit together."""
