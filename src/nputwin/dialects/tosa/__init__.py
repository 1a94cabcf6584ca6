"""Arm's TOSA: its file format and its operators."""

from nputwin.dialects.operator import Dialect, import_definitions

dialect = Dialect("tosa", ("tosa",))

import_definitions(__name__, __path__)
