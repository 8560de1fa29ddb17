"""Reads a model that is made for one fixed graph, such as a recommender or a traffic forecaster.

Such a model *holds* the graph itself, or a row of weights for each node. To check the model, those
arrays are treated as inputs, and renumbered together with the arguments. ``reading.py`` gives the
steps, and ``binding.py`` is what the rest of gnncheck calls. Nothing here reads an argument's name.
"""
