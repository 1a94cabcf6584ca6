"""The operators of ONNX's default domain."""

from nputwin.dialects.onnx.functions import define_by_functions
from nputwin.dialects.onnx.schema import dialect
from nputwin.dialects.operator import import_definitions

__all__ = ["dialect"]

import_definitions(__name__, __path__)
define_by_functions()
