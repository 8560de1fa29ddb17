"""The lectures' statements, as claims that can be run.

A *claim* is a statement about all inputs, with a test that tries it on one *case*. The modules here
define claims and run them. The claims themselves are in ``lectures`` and ``beyond``, by topic.
"""

import lazy_loader

# Lazy, so that reading a result needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
