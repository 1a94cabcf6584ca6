"""Ascend's operators as functions, with the names and signatures that torch_npu gives them.

They take NumPy arrays or CPU torch tensors, and return the kind that their first argument is.
"""

from nputwin.npu import llm, vision
from nputwin.npu.llm import *  # noqa: F403
from nputwin.npu.vision import *  # noqa: F403

__all__ = [*llm.__all__, *vision.__all__]
