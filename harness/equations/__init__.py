"""Says what a model computes, as a paper would, and only after checking it.

``tree`` is the equation and its meaning, ``reading`` makes one from a recorded call, ``verifying``
holds it against the model on other graphs, and ``printing`` writes it down.
"""
