"""NNRt's enumerations, with upstream's names and values."""

from enum import IntEnum
from typing import Any

from nputwin.dialects.nnrt.operations import OPERATIONS
from nputwin.errors import Error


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


def _numbered(name: str, members: dict[str, int]) -> Any:
    return IntEnum(name, sorted(members.items(), key=lambda member: member[1]), module="nputwin.nnrt")


OperationType = _numbered("OperationType", {f"OH_NN_OPS_{op.name}": op.number for op in OPERATIONS.values()})
TensorType = _numbered(
    "TensorType",
    {"OH_NN_TENSOR": 0}
    | {f"OH_NN_{op.name}_{p.word}": p.tensor_type for op in OPERATIONS.values() for p in op.parameters},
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
