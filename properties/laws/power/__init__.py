"""Laws about what a model can and cannot tell apart. Each is tried on pairs of graphs.

A model *splits* a pair if it gives the two graphs different outputs, and otherwise *ties* them.
"""
