"""Stops a script before it destroys a file that it did not make. It knows nothing of models.

Every Python that the script starts imports this package, so it imports no large library.
"""
