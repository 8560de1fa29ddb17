"""Tests a reading on the user's own example, by the renumberings that the model respects.

A *place* is something in a call that a set of rows could number, and a *symmetry* is a group of
places that can be renumbered together. Nothing here reads a name.
"""
