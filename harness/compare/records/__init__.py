"""Compares a model with a *record*: a file of an earlier version's weights, graphs and outputs.

A record holds no code, so it can only be replayed. ``making.py`` makes a record, ``fitting.py``
gives its weights to the present model, and ``replaying.py`` compares the outputs.
"""
