"""Gives a student's layer the solution's weights, however it lays its parameters out.

The pairing is that of ``gnncheck.compare``. This package puts a layer behind that matcher's
``Side``, and says what to match it with. It may ask the work and the key about cases, and decides
no mark.
"""
