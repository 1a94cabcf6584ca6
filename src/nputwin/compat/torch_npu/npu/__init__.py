"""`torch.npu`: the device, its streams, seeds, memory figures and mixed precision."""

from nputwin.compat.torch_npu._errors import missing_attribute as _missing_attribute
from nputwin.compat.torch_npu.npu import amp, memory, random, streams  # noqa: F401
from nputwin.compat.torch_npu.npu.devices import *  # noqa: F403
from nputwin.compat.torch_npu.npu.memory import *  # noqa: F403
from nputwin.compat.torch_npu.npu.random import *  # noqa: F403
from nputwin.compat.torch_npu.npu.streams import *  # noqa: F403


def _is_in_bad_fork() -> bool:
    return False


def __getattr__(name: str) -> object:
    raise _missing_attribute("torch.npu", name)
