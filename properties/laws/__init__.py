"""The built-in laws: statements that should be true of any graph network.

Each file defines a few ``Law`` values at its end, and above them the functions that they name. A
law's check takes a model and some graphs, and gives one *finding* for each graph. That is a
``Comparison`` of two outputs that should agree, or an ``Observation`` that says outright whether
the law held. ``VACUOUS`` is the finding for a graph that shows nothing either way. A function named
``needs_...`` gives the reason why a law does not apply to a model, or None if it does.
"""
