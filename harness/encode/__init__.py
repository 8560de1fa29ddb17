"""Translates between gnncheck's graphs and a model's own arguments and results.

It goes by the model's spec alone, which describes each array that the model takes and gives.
"""
