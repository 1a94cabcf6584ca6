"""Huawei Ascend's operators, as torch_npu exports them and CANN reads them."""

from nputwin.dialects.ascend import activations, norms, swiglu_quant
from nputwin.dialects.ascend.common import dialect

__all__ = ["activations", "dialect", "norms", "swiglu_quant"]
