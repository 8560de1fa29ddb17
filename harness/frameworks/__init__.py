"""A ``Backend`` for each framework other than torch and PyG. None is imported until it is used.

A backend reads and builds its framework's arrays and graphs. ``torch_models`` does the running.
"""
