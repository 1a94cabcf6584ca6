"""NNRt's enumerations, with upstream's names and values."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from nputwin.dialects.nnrt.operations import OPERATIONS
from nputwin.errors import Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported


def _counted(name: str, members: str) -> Any:
    return IntEnum(name, [f"OH_NN_{member}" for member in members.split()], start=0, module="nputwin.nnrt")


ReturnCode = _counted(
    "ReturnCode",
    "SUCCESS FAILED INVALID_PARAMETER MEMORY_ERROR OPERATION_FORBIDDEN NULL_PTR INVALID_FILE UNAVALIDABLE_DEVICE "
    "INVALID_PATH TIMEOUT UNSUPPORTED CONNECTION_EXCEPTION SAVE_CACHE_EXCEPTION DYNAMIC_SHAPE UNAVAILABLE_DEVICE",
)
DataType = _counted(
    "DataType", "UNKNOWN BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT32 FLOAT64"
)
DeviceType = _counted("DeviceType", "OTHERS CPU GPU ACCELERATOR")
Format = _counted("Format", "FORMAT_NONE FORMAT_NCHW FORMAT_NHWC FORMAT_ND")
FuseType = _counted("FuseType", "FUSED_NONE FUSED_RELU FUSED_RELU6")
PerformanceMode = _counted(
    "PerformanceMode", "PERFORMANCE_NONE PERFORMANCE_LOW PERFORMANCE_MEDIUM PERFORMANCE_HIGH PERFORMANCE_EXTREME"
)
Priority = _counted("Priority", "PRIORITY_NONE PRIORITY_LOW PRIORITY_MEDIUM PRIORITY_HIGH")


def _numbered(name: str, members: dict[str, int]) -> Any:
    return IntEnum(name, sorted(members.items(), key=lambda member: member[1]), module="nputwin.nnrt")


OperationType = _numbered("OperationType", {f"OH_NN_OPS_{op.name}": op.number for op in OPERATIONS.values()})
TensorType = _numbered(
    "TensorType",
    {"OH_NN_TENSOR": 0, "OH_NN_LAYER_NORM_ELEMENTWISE_AFFINE": 69}  # no builder takes the second
    | {f"OH_NN_{op.name}_{p.word}": p.tensor_type for op in OPERATIONS.values() for p in op.parameters.values()},
)


class NNRtError(Error):
    """A refused call, which changed nothing. `code` is the `ReturnCode` that NNRt returns for it."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = ReturnCode(code)


def refusal(code_name: str, reason: object) -> NNRtError:
    return NNRtError(f"OH_NN_{code_name}: {reason}", ReturnCode[f"OH_NN_{code_name}"])


def require(holds: object, reason: str, code_name: str = "INVALID_PARAMETER") -> None:
    if not holds:
        raise refusal(code_name, reason)


_CODES = {
    InvalidInput: "INVALID_PARAMETER",
    InvalidModel: "INVALID_PARAMETER",
    LimitExceeded: "MEMORY_ERROR",
    Unsupported: "UNSUPPORTED",
}


@contextmanager
def with_return_codes() -> Iterator[None]:
    """Raise nputwin's own errors as `NNRtError`."""
    try:
        yield
    except tuple(_CODES) as error:
        raise refusal(_CODES[type(error)], error) from None
