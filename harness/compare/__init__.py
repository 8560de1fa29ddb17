"""Compares two models that should compute the same function.

Two models can be compared only under corresponding weights, and one model may have renamed,
transposed or fused the weights of the other. To *match* the weights is to find which number of one
model stands for which number of the other.

- ``pairing.py`` is the way in. It decides which weights two torch models get.
- ``matching.py`` matches the weights, and ``weight_map.py`` writes the result as code.
- ``parting.py`` finds the line at which two models start to differ.
- ``records/`` compares a model with the saved outputs of an earlier version.
"""
