"""Where ONNX Runtime defines these classes. Callers import them from here for annotations."""

from nputwin.compat.onnxruntime._binding import IOBinding
from nputwin.compat.onnxruntime._session import InferenceSession
from nputwin.compat.onnxruntime._values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
