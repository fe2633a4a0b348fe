"""Off-line signature verification experiments, on a laptop or across a lab."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `paraph --help` loads no numerical library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
