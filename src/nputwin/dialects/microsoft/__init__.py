"""ONNX Runtime's own operators, which exports of transformers and quantised models carry."""

from nputwin.dialects.operator import Dialect, import_definitions

dialect = Dialect("microsoft", ("com.microsoft",))

import_definitions(__name__, __path__)
