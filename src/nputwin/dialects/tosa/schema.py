"""The layout of a `.tosa` file: the order of its fields and the numbers of its enumerations."""

from nputwin.dialects.flatbuffer import Enum, Scalar, Table, Union, Vector

IDENTIFIER = b"TOSA"


def _names(text: str) -> list[str]:
    return text.split()


OPERATORS = _names("""
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP ERF SIGMOID
    TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT
    LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR
    LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX
    REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST
    RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
""")
DRAFT_OPERATORS = _names("""
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
    SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE
    ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED
    ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN
""")
TYPES = _names("BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2")
DRAFT_TYPES = _names("FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 INT64 MXINT8")


def _enum(*names: str) -> Enum:
    return Enum(["UNKNOWN", *names])


_INT, _BOOL, _NAMES, _TYPE = Scalar("i"), Scalar("?", False), Vector(str), _enum(*TYPES, *DRAFT_TYPES)
_INTS, _AXIS, _NAN_MODE = Vector(_INT), {"axis": _INT}, {"nan_mode": _enum("PROPAGATE", "IGNORE")}
_BLOCK_SIZE = Scalar("I", 0, {"block_size_1": 1, "block_size_32": 32})
_POOL = {"kernel": _INTS, "stride": _INTS, "pad": _INTS}
_SUM = {"local_bound": _BOOL, "acc_type": _TYPE}

_ATTRIBUTES: dict[str, Table] = {
    "ARGMAX ARGMIN REDUCE_MAX REDUCE_MIN": _AXIS | _NAN_MODE,
    "REDUCE_ALL REDUCE_ANY REDUCE_PRODUCT REDUCE_SUM CONCAT REVERSE DIM": _AXIS,
    "MAXIMUM MINIMUM MAX_POOL2D_ADAPTIVE": _NAN_MODE,
    "AVG_POOL2D_ADAPTIVE": {"acc_type": _TYPE},
    "ASSERT_EQUAL_SHAPE": {"allow_broadcast": _BOOL},
    " ".join(name for name in DRAFT_OPERATORS if name.endswith("BLOCK_SCALED")): {"block_size": _BLOCK_SIZE},
    "AVG_POOL2D": _POOL | {"acc_type": _TYPE},
    "MAX_POOL2D": _POOL | _NAN_MODE,
    "CONV2D CONV3D DEPTHWISE_CONV2D": {"pad": _INTS, "stride": _INTS, "dilation": _INTS} | _SUM,
    "TRANSPOSE_CONV2D": {"out_pad": _INTS, "stride": _INTS} | _SUM,
    "FFT2D": {"inverse": _BOOL, "local_bound": _BOOL},
    "RFFT2D": {"local_bound": _BOOL},
    "CLAMP": {"min_val": bytes, "max_val": bytes} | _NAN_MODE,
    "ARITHMETIC_RIGHT_SHIFT": {"round": _BOOL},
    "TRANSPOSE": {"perms": _INTS},
    "RESIZE": {"mode": _enum("NEAREST", "BILINEAR")},
    "CAST": {"input_unsigned": _BOOL},
    "RESCALE": {
        "scale32": _BOOL,
        "rounding_mode": _enum("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
        "per_channel": _BOOL,
        "input_unsigned": _BOOL,
        "output_unsigned": _BOOL,
    },
    "CUSTOM": {"operator_name": str, "domain_name": str, "implementation_attrs": bytes},
    "COND_IF": {"then_graph": str, "else_graph": str},
    "WHILE_LOOP": {"cond_graph": str, "body_graph": str},
}
ATTRIBUTES = {name: fields for names, fields in _ATTRIBUTES.items() for name in names.split()}
"""For the operators that have any."""

NUMBERS = {name: number for number, name in enumerate([*OPERATORS, *DRAFT_OPERATORS], 1)}
"""Of each operator, and of its member in the union of attributes."""

_OPERATOR = {
    "op": _enum(*NUMBERS),
    "attribute_type": Scalar("B", 0, {f"{x.replace('_', '').lower()}attribute": n for x, n in NUMBERS.items()}),
    "attribute": Union({NUMBERS[name]: fields for name, fields in ATTRIBUTES.items()}),
    "inputs": _NAMES,
    "outputs": _NAMES,
    "location": {"text": str},
}
_TENSOR = {
    "name": str,
    "shape": _INTS,
    "type": _TYPE,
    "data": bytes,
    "variable": _BOOL,
    "is_unranked": _BOOL,
    "variable_name": str,
    "offset": Scalar("Q"),
    "size": Scalar("Q"),
    "scale_type": _TYPE,
    "scale_data": bytes,
    "block_shape": Scalar("I", 0, {"block_shape_32": 32}),
    "scale_offset": Scalar("Q"),
    "scale_size": Scalar("Q"),
}
_BLOCK = {
    "name": str,
    "operators": Vector(_OPERATOR),
    "tensors": Vector(_TENSOR),
    "inputs": _NAMES,
    "outputs": _NAMES,
    "shapes": Vector({"name": str, "rank": Scalar("I"), "data": bytes}),
}
GRAPH = {
    "version": dict.fromkeys(("_major", "_minor", "_patch"), Scalar("i", -1)) | {"_draft": Scalar("?", True)},
    "regions": Vector({"name": str, "blocks": Vector(_BLOCK)}),
}
