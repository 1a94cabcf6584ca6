"""Huawei Ascend's operators, as torch_npu exports them and CANN reads them."""

from nputwin.dialects.ascend.common import dialect
from nputwin.dialects.operator import import_definitions

__all__ = ["dialect"]

import_definitions(__name__, __path__)
