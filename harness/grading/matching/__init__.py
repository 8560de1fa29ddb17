"""Gives a student's layer the solution's weights, however it lays its parameters out.

Two layers can be compared only under the same weights, and a student may have renamed, transposed,
fused or split them. Start with ``matcher.py``, and then ``search.py``. It tries, in this order:

1. Guesses from names, shapes and the order of use (``guesses.py``).
2. Pairing number by number: a number of the student's stands for the one of the solution's that has
   the same gradient. ``gnncheck.compare`` does that. ``references.py`` stores the solution's half,
   and ``student.py`` runs the student's, with the help of ``sides.py`` and ``readings.py``.
3. For a layer that is wrong, the weights that bring it closest (``closest.py``).

This package may ask the work and the key about cases, and decides no mark.
"""
