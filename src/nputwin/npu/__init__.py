"""Ascend's operators as functions, with the names and signatures that torch_npu gives them.

They take NumPy arrays or CPU torch tensors, and return the kind that their first argument is.
"""

from nputwin.npu import activations, attention, caches, experts, matmul, norms, quantisers, serving, vision
from nputwin.npu.activations import *  # noqa: F403
from nputwin.npu.attention import *  # noqa: F403
from nputwin.npu.caches import *  # noqa: F403
from nputwin.npu.experts import *  # noqa: F403
from nputwin.npu.matmul import *  # noqa: F403
from nputwin.npu.norms import *  # noqa: F403
from nputwin.npu.quantisers import *  # noqa: F403
from nputwin.npu.serving import *  # noqa: F403
from nputwin.npu.vision import *  # noqa: F403

__all__ = [
    *activations.__all__,
    *attention.__all__,
    *caches.__all__,
    *serving.__all__,
    *experts.__all__,
    *norms.__all__,
    *matmul.__all__,
    *quantisers.__all__,
    *vision.__all__,
]
