"""Reads an assignment's tasks from the teacher's TOML file, or from a student's practice file.

It runs nobody's code, and imports no torch.
"""
