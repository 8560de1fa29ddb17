"""Gives a student's layer the solution's weights, however it lays its parameters out.

Two layers can be compared only under the same weights, and a student may have renamed, transposed,
fused or split them. Start with ``matcher.py``, and then ``search.py``. It tries, in this order:

1. Guesses from names, shapes and the order of use (``guesses.py``).
2. Pairing by gradients: a number in the student's layer stands for the number in the solution that
   has the same gradient. ``gnncheck.compare`` does the pairing. ``references.py`` stores the
   solution's calls, and ``gradient_pairing.py`` repeats those calls with the student's layer.
3. For a layer that is wrong, the weights that bring it closest (``closest.py``).

This package runs the student's work and reads the key, but decides no mark.
"""
