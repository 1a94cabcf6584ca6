"""What Ascend's operators share."""

from nputwin.dialects.operator import Dialect
from nputwin.formats import dtypes

# Real files often have the domain stripped, and the exporter writes an absent input as an empty constant.
dialect = Dialect("ascend", ("npu", ""), empty_is_absent=True)

FLOATS = (dtypes.float32, dtypes.float16, dtypes.bfloat16)

CANN_DTYPES = {
    0: dtypes.float32, 1: dtypes.float16, 2: dtypes.int8, 3: dtypes.int32, 4: dtypes.uint8, 6: dtypes.int16,
    7: dtypes.uint16, 8: dtypes.uint32, 9: dtypes.int64, 10: dtypes.uint64, 11: dtypes.float64, 12: dtypes.bool_,
    27: dtypes.bfloat16, 29: dtypes.int4, 34: dtypes.hifloat8, 35: dtypes.float8_e5m2, 36: dtypes.float8_e4m3fn,
    37: dtypes.float8_e8m0fnu, 38: dtypes.float6_e3m2fn, 39: dtypes.float6_e2m3fn, 40: dtypes.float4_e2m1fn,
    41: dtypes.float4_e1m2,
}  # fmt: skip
"""CANN's numbers for element types, which are not ONNX's."""
