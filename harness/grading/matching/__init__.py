"""Gives a student's layer the solution's weights."""
