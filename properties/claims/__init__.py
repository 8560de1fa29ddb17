"""The lectures' statements, as claims that can be run.

The modules here are the machinery. The claims are in the subpackages, one module a topic.
"""

import lazy_loader

# Lazy, so that reading an outcome needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
