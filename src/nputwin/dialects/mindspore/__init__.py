"""MindSpore Lite's `.ms` files, and its primitives as its CPU kernels compute them."""

from nputwin.dialects.mindspore.primitives import dialect
from nputwin.dialects.operator import import_definitions

__all__ = ["dialect"]

import_definitions(__name__, __path__)
