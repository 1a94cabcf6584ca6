"""TensorFlow Lite (LiteRT) models, with the integer arithmetic of its reference kernels or of TFLite Micro's."""

from nputwin.dialects.operator import import_definitions
from nputwin.dialects.tflite.operators import dialect

__all__ = ["dialect"]

import_definitions(__name__, __path__)
