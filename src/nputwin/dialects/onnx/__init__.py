"""The operators of ONNX's default domain."""

from nputwin.dialects.onnx import activations, elementwise, indexing, norms, products, reductions, shapes
from nputwin.dialects.onnx.schema import dialect

__all__ = ["activations", "dialect", "elementwise", "indexing", "norms", "products", "reductions", "shapes"]
