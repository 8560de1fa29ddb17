"""Finds out how each array of a spec moves in space: as a point, as a vector, or not at all.

``inputs.py`` decides for the inputs, by their names and values. ``outputs.py`` then calls the model
to decide for the outputs, and to settle whatever was left open about the inputs.
"""
