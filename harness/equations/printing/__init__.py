"""Typesets an equation as lines of text, LaTeX or MathML, with a legend.

``sheet`` runs the steps in order: ``naming`` cuts the equation into lines, ``notation`` typesets
each line, ``folding`` turns repeated layers into a loop, and ``symbols`` chooses the letters.
``rendering`` writes the result.
"""
