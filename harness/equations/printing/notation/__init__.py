"""Typesets one line of an equation in a paper's notation. ``typesetter`` is the way in."""
