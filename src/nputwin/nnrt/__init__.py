"""OpenHarmony's Neural Network Runtime: build a model as on the device, and run it here.

Each member of the enumerations is also a constant of this module, such as `OH_NN_FLOAT32`.
"""

from nputwin.nnrt.enums import (
    DataType,
    DeviceType,
    Format,
    FuseType,
    NNRtError,
    OperationType,
    PerformanceMode,
    Priority,
    ReturnCode,
    TensorType,
)
from nputwin.nnrt.executor import Executor
from nputwin.nnrt.graph import Graph, Operand, Output
from nputwin.nnrt.model import Model

__all__ = [
    "DataType",
    "DeviceType",
    "Executor",
    "Format",
    "FuseType",
    "Graph",
    "Model",
    "NNRtError",
    "Operand",
    "OperationType",
    "Output",
    "PerformanceMode",
    "Priority",
    "ReturnCode",
    "TensorType",
]

for _enumeration in (
    DataType,
    DeviceType,
    Format,
    FuseType,
    OperationType,
    PerformanceMode,
    Priority,
    ReturnCode,
    TensorType,
):
    globals().update(_enumeration.__members__)
    __all__ += list(_enumeration.__members__)
