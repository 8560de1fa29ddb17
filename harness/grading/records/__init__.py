"""Marks, what the teacher changes about them, and the files and pages that hold them."""
