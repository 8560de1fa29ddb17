"""Marks, what the teacher changes about them, and the files and pages that hold them.

It writes only to the paths that the teacher gave, and beside them. It runs nobody's code.
"""
