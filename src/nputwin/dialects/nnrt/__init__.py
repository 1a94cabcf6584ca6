"""OpenHarmony NNRt's operations."""

from nputwin.dialects.nnrt.operations import dialect
from nputwin.dialects.operator import import_definitions

__all__ = ["dialect"]

import_definitions(__name__, __path__)
