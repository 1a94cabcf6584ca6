"""Arm's TOSA: its file format and its operators."""

from nputwin.dialects.operator import import_definitions
from nputwin.dialects.tosa.rules import dialect

__all__ = ["dialect"]

import_definitions(__name__, __path__)
