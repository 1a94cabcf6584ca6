"""Ascend's PyTorch extension: the `npu` device and the `npu_*` functions, on the CPU."""

import importlib.util as _util


def _autoload() -> None:
    """`import torch` calls this, while this module is still being imported, if the real torch_npu is installed."""


if _util.find_spec("torch") is None:
    raise ImportError("the stand-in for torch_npu needs PyTorch; install nputwin with its extra 'torch'")

import torch as _torch  # noqa: E402

if not hasattr(_torch.Tensor, "__dlpack_c_exchange_api__") or _torch.__version__ < "2.13":
    raise ImportError(f"the stand-in for torch_npu needs PyTorch 2.13 or later, not {_torch.__version__}")
if (_taken := _torch._C._get_privateuse1_backend_name()) != "privateuseone":
    raise ImportError(f"PyTorch has room for one added device, and another package has already added {_taken!r}")

from nputwin.compat.torch_npu import _backend, _extras, _functions, npu  # noqa: E402, F401
from nputwin.compat.torch_npu._errors import missing_attribute as _missing_attribute  # noqa: E402
from nputwin.compat.torch_npu._limits import DeviceLimitWarning  # noqa: E402, F401

__version__ = _torch.__version__.partition("+")[0]  # torch_npu is numbered as the PyTorch that it is built for

_backend.register()
globals().update(_extras.added_to(_functions.register()))


def __getattr__(name: str) -> object:
    raise _missing_attribute("torch_npu", name)
