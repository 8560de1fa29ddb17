"""Reads a model of one fixed graph, such as a recommender or a traffic forecaster.

Such a model *holds* a row of weights for each node, or the graph itself. Those arrays are inputs,
and are renumbered together with the arguments. Start at ``reading.py``. Nothing here reads a name.
"""
