"""Extract video features in one pass, keep them in a reproducible store, and train captioners from it.

``__init__.pyi`` lists the whole public API; every module below is private. Each name is imported on first use, so that
reading a store or scoring captions never loads torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
