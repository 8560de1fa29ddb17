"""Writes a failure as a script that ends in an error while the fault lasts, and tries it out.

A law says what it asserts. ``writer`` puts the script together from the model's ``preparation``
and the lines in ``assertions``, and gives it back only if it fails as it should in its ``trial``.
"""
