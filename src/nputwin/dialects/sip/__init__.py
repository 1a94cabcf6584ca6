"""AscendSiP's routines as operators."""

from nputwin.dialects.operator import import_definitions
from nputwin.dialects.sip.common import dialect

__all__ = ["dialect"]

import_definitions(__name__, __path__)
