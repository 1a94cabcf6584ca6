"""The part of the `.tflite` FlatBuffer that running a model needs, field by field in the schema's order."""

from typing import Any

from nputwin.dialects.flatbuffer import Enum, Scalar, Table, Union, Vector
from nputwin.formats import dtypes

IDENTIFIER = b"TFL3"

OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
""".split()  # noqa: SIM905
COMPOSITE, _COMPOSITE_OPTIONS = 206, 21

TYPES = {
    "FLOAT32": dtypes.float32, "FLOAT16": dtypes.float16, "INT32": dtypes.int32, "UINT8": dtypes.uint8,
    "INT64": dtypes.int64, "STRING": None, "BOOL": dtypes.bool_, "INT16": dtypes.int16, "COMPLEX64": dtypes.complex64,
    "INT8": dtypes.int8, "FLOAT64": dtypes.float64, "COMPLEX128": None, "UINT64": dtypes.uint64, "RESOURCE": None,
    "VARIANT": None, "UINT32": dtypes.uint32, "UINT16": dtypes.uint16, "INT4": dtypes.int8, "BFLOAT16": dtypes.bfloat16,
    "INT2": dtypes.int8,
}  # fmt: skip
"""In the order of `TensorType`, with what holds each. Weights of fewer than eight bits are unpacked."""

_INT, _ONE, _FLOAT, _FLAG, _TYPE = Scalar("i"), Scalar("i", 1), Scalar("f", 0.0), Scalar("?"), Enum(list(TYPES), "B")
_INTS = Vector(_INT)


def _ints(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, _INT)


def _flags(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, _FLAG)


_WINDOW = {"padding": Enum(("SAME", "VALID"), "B")} | _ints("stride_w", "stride_h")
_FUSED: dict[str, Any] = {"fused_activation_function": Enum(("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"), "B")}
_DILATIONS = {"dilation_w_factor": _ONE, "dilation_h_factor": _ONE}
_CLIPS = {"cell_clip": _FLOAT, "proj_clip": _FLOAT}
_ASYMMETRIC = _flags("asymmetric_quantize_inputs")

_OPTIONS: dict[int, Table] = {
    1: _WINDOW | _FUSED | _DILATIONS | {"quantized_bias_type": _TYPE},  # Conv2D
    2: _WINDOW | {"depth_multiplier": _INT} | _FUSED | _DILATIONS,  # DepthwiseConv2D
    5: _WINDOW | _ints("filter_width", "filter_height") | _FUSED,  # Pool2D
    6: _ints("rank") | _FUSED | _ASYMMETRIC,  # SVDF
    7: _FUSED | _ASYMMETRIC,  # RNN
    8: _FUSED
    | {"weights_format": Scalar("b"), "keep_num_dims": _FLAG}
    | _ASYMMETRIC
    | {"quantized_bias_type": _TYPE},  # FullyConnected
    9: {"beta": _FLOAT},  # Softmax
    10: _ints("axis") | _FUSED,  # Concatenation
    11: _FUSED | {"pot_scale_int16": Scalar("?", True)},  # Add
    12: _FUSED,  # L2Norm
    13: {"radius": _INT, "bias": _FLOAT, "alpha": _FLOAT, "beta": _FLOAT},  # LocalResponseNormalization
    14: _FUSED | _CLIPS | {"kernel_type": Scalar("b")} | _ASYMMETRIC,  # LSTM
    15: _ints("new_height", "new_width") | _flags("align_corners", "half_pixel_centers"),  # ResizeBilinear
    17: {"new_shape": _INTS},  # Reshape
    19: _ints("block_size"),  # SpaceToDepth
    21: _FUSED,  # Mul
    23: _ints("axis", "batch_dims"),  # Gather
    27: _flags("keep_dims"),  # Reducer
    28: _FUSED | {"pot_scale_int16": Scalar("?", True)},  # Sub
    29: _FUSED,  # Div
    30: {"squeeze_dims": _INTS},  # Squeeze
    31: _flags("time_major") | _FUSED | _ASYMMETRIC,  # SequenceRNN
    32: _ints("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    | _flags("offset"),  # StridedSlice
    49: _WINDOW | _FUSED | {"quantized_bias_type": _TYPE},  # TransposeConv
    59: _ints("values_count", "axis"),  # Pack
    61: _ints("axis"),  # OneHot
    64: _ints("num", "axis"),  # Unpack
    71: _FUSED
    | _CLIPS
    | _flags("time_major")
    | _ASYMMETRIC
    | _flags("diagonal_recurrent_tensors"),  # UnidirectionalSequenceLSTM
    74: _flags("align_corners", "half_pixel_centers"),  # ResizeNearestNeighbor
    75: {"alpha": _FLOAT},  # LeakyRelu
    77: {"mode": Enum(("REFLECT", "SYMMETRIC"), "B")},  # MirrorPad
    87: _ints("seq_dim", "batch_dim"),  # ReverseSequence
    92: _ints("then_subgraph_index", "else_subgraph_index"),  # If
    93: _ints("cond_subgraph_index", "body_subgraph_index"),  # While
    94: _ints("block_size"),  # DepthToSpace
    101: _flags("adj_x", "adj_y") | _ASYMMETRIC,  # BatchMatMul
    102: _flags("exclusive", "reverse"),  # Cumsum
    103: _ints("init_subgraph_index"),  # CallOnce
    106: {"padding": _WINDOW["padding"]}
    | _ints("stride_d", "stride_w", "stride_h")
    | _FUSED
    | {"dilation_d_factor": _ONE}
    | _DILATIONS,  # Conv3D
    111: {"container": str, "shared_name": str},  # VarHandle
    116: _flags("approximate"),  # Gelu
}
"""By their number in the union `BuiltinOptions`."""

_INDICES = Union({number: {"values": Vector(Scalar(code))} for number, code in enumerate("iHB", 1)})
_DIMENSION = {
    "format": Scalar("b"),
    "dense_size": _INT,
    "array_segments_type": Scalar("B"),
    "array_segments": _INDICES,
    "array_indices_type": Scalar("B"),
    "array_indices": _INDICES,
}
_QUANTISATION = {
    "min": Vector(_FLOAT),
    "max": Vector(_FLOAT),
    "scale": Vector(_FLOAT),
    "zero_point": Vector(Scalar("q")),
    "details_type": Scalar("B"),
    "details": Union({2: _ints("scales", "zero_points", "block_size")}),
    "quantized_dimension": _INT,
}
_TENSOR = {
    "shape": _INTS,
    "type": _TYPE,
    "buffer": Scalar("I"),
    "name": str,
    "quantization": _QUANTISATION,
    "is_variable": _FLAG,
    "sparsity": {"traversal_order": _INTS, "block_map": _INTS, "dim_metadata": Vector(_DIMENSION)},
    "shape_signature": _INTS,
    "has_rank": _FLAG,
    "variant_tensors": Vector({}),
    "external_buffer": Scalar("I"),
}
_OPERATOR = {
    "opcode_index": Scalar("I"),
    "inputs": _INTS,
    "outputs": _INTS,
    "builtin_options_type": Scalar("B"),
    "builtin_options": Union(_OPTIONS),
    "custom_options": bytes,
    "custom_options_format": Scalar("b"),
    "mutating_variable_inputs": bytes,
    "intermediates": _INTS,
    "large_custom_options_offset": Scalar("Q"),
    "large_custom_options_size": Scalar("Q"),
    "builtin_options_2_type": Scalar("B"),
    "builtin_options_2": Union({_COMPOSITE_OPTIONS: {"name": str, "decomposition_subgraph_index": _INT}}),
}
_NAMES = Vector({"name": str, "tensor_index": Scalar("I")})
MODEL = {
    "version": Scalar("I"),
    "operator_codes": Vector(
        {"deprecated_builtin_code": Scalar("b"), "custom_code": str, "version": _ONE, "builtin_code": _INT}
    ),
    "subgraphs": Vector(
        {"tensors": Vector(_TENSOR), "inputs": _INTS, "outputs": _INTS, "operators": Vector(_OPERATOR)}
    ),
    "description": str,
    "buffers": Vector({"data": bytes, "offset": Scalar("Q"), "size": Scalar("Q")}),
    "metadata_buffer": _INTS,
    "metadata": Vector({}),
    "signature_defs": Vector(
        {"inputs": _NAMES, "outputs": _NAMES, "signature_key": str, "tag": str, "subgraph_index": Scalar("I")}
    ),
}
