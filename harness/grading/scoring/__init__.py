"""Decides the mark for one task, and words its feedback.

It asks the work and the key about cases, and neither loads code nor writes a file. It keeps no
law of its own: ``models.py`` makes the work a ``Model``, on which the engine judges the built-in
laws.
"""
