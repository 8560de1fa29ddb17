"""Hypothesis strategies, seeded graph families and hard pairs."""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, which keeps torch out until needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
