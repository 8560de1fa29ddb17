"""Builds and calls one definition, in this process or in a sandbox.

This is the only package whose code runs beside a student's. So it knows no task, no solution and
no mark: it is handed arguments, and hands back plain data.
"""
