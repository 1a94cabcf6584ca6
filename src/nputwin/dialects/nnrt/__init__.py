"""OpenHarmony NNRt's operations."""

from nputwin.dialects.nnrt import reductions
from nputwin.dialects.nnrt.operations import dialect

__all__ = ["dialect", "reductions"]
