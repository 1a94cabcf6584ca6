"""The layout of a `.ms` file: the order of its fields and the numbers of its enumerations.

A field whose name starts with an underscore has no effect on what a node computes, and does not become an attribute.
"""

from nputwin.dialects.flatbuffer import Enum, Scalar, Table, Union, Vector
from nputwin.formats import dtypes

IDENTIFIER = b"MSL2"


def _names(text: str) -> list[str]:
    return text.split()


PRIMITIVES = _names("""
    NONE
    Abs Activation ActivationGrad Adam AddFusion AdderFusion AddGrad AddN All ApplyMomentum ArgMaxFusion ArgMinFusion
    Assert Assign AssignAdd AudioSpectrogram AvgPoolFusion AvgPoolGrad BatchNorm BatchNormGrad BatchToSpace
    BatchToSpaceND BiasAdd BinaryCrossEntropy BinaryCrossEntropyGrad BiasAddGrad BroadcastTo Cast Ceil Clip Concat
    Attention Conv2DBackpropFilterFusion Conv2DBackpropInputFusion Conv2DFusion Conv2dTransposeFusion Cos
    ConstantOfShape Crop CustomExtractFeatures CustomNormalize CustomPredict DeConv2DGradFilter Depend DepthToSpace
    DetectionPostProcess DivFusion DivGrad Dropout DropoutGrad Elu Eltwise Equal EmbeddingLookupFusion ExpFusion
    ExpandDims FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel FftReal FftImag Flatten FlattenGrad Floor
    FloorDiv FloorMod Fill FullConnection FusedBatchNorm Gather GatherNd Greater GreaterEqual HashtableLookup
    InstanceNorm LayerNormFusion LeakyRelu Less LessEqual Log LogGrad LogicalAnd LogicalNot LogicalOr LpNormalization
    LRN LshProjection LSTM L2NormalizeFusion MatMulFusion Maximum MaximumGrad MaxPoolFusion MaxPoolGrad SwitchLayer Mfcc
    Minimum MinimumGrad Mod MulFusion MulGrad Neg NegGrad NotEqual NonMaxSuppression OneHot OnesLike PadFusion
    PartialFusion PowerGrad PowFusion PriorBox PReLUFusion QuantDTypeCast Rank Range Reciprocal RealDiv ReduceFusion
    Reshape Resize ReverseSequence ReverseV2 Rfft ROIPooling Round Rsqrt ScaleFusion ScatterNd SGD Shape
    SigmoidCrossEntropyWithLogits SigmoidCrossEntropyWithLogitsGrad Sin SkipGram SliceFusion SmoothL1Loss
    SmoothL1LossGrad Softmax SoftmaxCrossEntropyWithLogits SpaceToBatch SpaceToBatchND SpaceToDepth
    SparseSoftmaxCrossEntropyWithLogits SparseToDense Split Sqrt Squeeze Square SquaredDifference Stack StridedSlice
    SubFusion SubGrad Switch TensorListFromTensor TensorListGetItem TensorListReserve TensorListSetItem TensorListStack
    TileFusion TopKFusion Transpose Unique UnsortedSegmentSum Unsqueeze Unstack LSTMGrad Where ZerosLike Select
    ScatterNdUpdate GRU NonZero InvertPermutation Size RandomStandardNormal CropAndResize Erf StridedSliceGrad IsFinite
    LinSpace UniformReal AbsGrad RsqrtGrad SqrtGrad LayerNormGrad ResizeGrad Splice LogSoftmax Call Custom CumSum
    SplitWithOverlap GenOP RaggedRange GLU TensorArray TensorArrayRead TensorArrayWrite Affine AllGather ReduceScatter
    DynamicQuant LSTMGradData LSTMGradWeight RandomNormal NLLLoss NLLLossGrad FormatTranspose GatherD GroupNormFusion
    Log1p TensorScatterAdd SparseFillEmptyRows SparseReshape SparseSegmentSum ScatterElements Triu Tril AdamWeightDecay
    FillV2
""")

DATA_TYPES = {
    30: dtypes.bool_,
    31: dtypes.int32,
    32: dtypes.int8,
    33: dtypes.int16,
    34: dtypes.int32,
    35: dtypes.int64,
    36: dtypes.uint32,
    37: dtypes.uint8,
    38: dtypes.uint16,
    39: dtypes.uint32,
    40: dtypes.uint64,
    41: dtypes.float32,
    42: dtypes.float16,
    43: dtypes.float32,
    44: dtypes.float64,
}
"""By MindSpore's `TypeId`. 31, 36 and 41 state no width."""


def _enum(names: str, code: str = "B") -> Enum:
    return Enum(_names(names), code)


_BOOL, _INT, _LONG, _FLOAT = Scalar("?", False), Scalar("i"), Scalar("q"), Scalar("f", 0.0)
_LONGS, _FLOATS, _INDICES, _ONE = Vector(_LONG), Vector(_FLOAT), Vector(Scalar("I")), Scalar("f", 1.0)
_PAIRS = {"data": Vector({"data": _LONGS})}
_FORMAT = _enum("NCHW NHWC NHWC4 HWKC HWCK KCHW CKHW KHWC CHWK HW HW4 NC NC4 NC4HW4", "I")
_PAD_MODE = _enum("PAD SAME VALID")
_AXIS, _AXES = {"axis": _LONG}, {"axis": _LONGS}
_FUSED = {
    "activation_type": _enum("""
        NO_ACTIVATION RELU SIGMOID RELU6 ELU LEAKY_RELU ABS RELU1 SOFTSIGN SOFTPLUS TANH SELU HSWISH HSIGMOID
        THRESHOLDRELU LINEAR HARD_TANH SIGN SWISH GELU FAST_GELU
    """)
}
_WINDOW = {"_format": _FORMAT, "_kernel_size": _LONGS, "stride": _LONGS, "dilation": _LONGS, "pad_mode": _PAD_MODE}
_FILTERS = {"pad_list": _LONGS, "_mode": _LONG, "group": _LONG, "_in_channel": _LONG, "_out_channel": _LONG} | _FUSED
_EXTREME = {"keep_dims": _BOOL, "out_max_value": _BOOL}

_ATTRIBUTES: dict[str, Table] = {
    "Activation": _FUSED | {"alpha": _FLOAT, "min_val": _FLOAT, "max_val": _FLOAT, "approximate": _BOOL},
    "AddFusion DivFusion MulFusion SubFusion": _FUSED,
    "All": {"keep_dims": _LONG},
    "ArgMaxFusion": _AXIS | {"top_k": Scalar("q", 1)} | _EXTREME,
    "ArgMinFusion": _AXIS | {"top_k": _LONG} | _EXTREME,
    "AvgPoolFusion MaxPoolFusion": {
        "kernel_size": _LONGS,
        "strides": _LONGS,
        "pad": _LONGS,
        "pad_mode": _PAD_MODE,
        "round_mode": _enum("FLOOR CEIL"),
        "_format": _FORMAT,
        "global_": _BOOL,
        **_FUSED,
    },
    "BatchNorm InstanceNorm": {"epsilon": _FLOAT},
    "BatchToSpace BatchToSpaceND": {"block_shape": _LONGS, "crops": _PAIRS},
    "BroadcastTo": {"shape": _LONGS},
    "Clip": {"max": _FLOAT, "min": _FLOAT},
    "Concat LogSoftmax OneHot ScatterElements Stack Unstack": _AXIS,
    "ConstantOfShape": {"data_type": _LONG, "value": _FLOATS},
    "Conv2DFusion": _WINDOW | _FILTERS,
    "Conv2dTransposeFusion": _WINDOW | {"_pad": _LONGS} | _FILTERS | {"output_paddings": _LONGS},
    "Crop": _AXIS | {"offsets": _LONGS},
    "CumSum": {"exclusive": _BOOL, "reverse": _BOOL},
    "Custom": {"type": str},
    "DepthToSpace": {"block_size": _LONG, "_format": _FORMAT, "mode": str},
    "DetectionPostProcess": {
        "_format": _FORMAT,
        "_input_size": _LONG,
        "scale": _FLOATS,
        "nms_iou_threshold": _FLOAT,
        "nms_score_threshold": _FLOAT,
        "max_detections": _LONG,
        "detections_per_class": _LONG,
        "max_classes_per_detection": _LONG,
        "num_classes": _LONG,
        "use_regular_nms": _BOOL,
    },
    "DynamicQuant": {"symmetric": _BOOL, "dst_type": Scalar("q", 32), "activation_channel": _BOOL},
    "Eltwise": {"mode": _enum("PROD SUM MAXIMUM")},
    "Elu": {"alpha": _FLOAT},
    "ExpFusion": {"base": Scalar("f", -1.0), "scale": _ONE, "shift": _FLOAT},
    "Flatten": {"axis": Scalar("q", 1)},
    "FullConnection": {"has_bias": _BOOL, "use_axis": _BOOL} | _AXIS | _FUSED,
    "FusedBatchNorm": {"epsilon": Scalar("f", 1e-4)},
    "GLU": {"axis": Scalar("q", -1)},
    "GRU": {"bidirectional": _BOOL},
    "GroupNormFusion": {"num_groups": _LONG, "epsilon": Scalar("f", 1e-5)},
    "L2NormalizeFusion": _AXES | {"epsilon": _FLOAT} | _FUSED,
    "LayerNormFusion": {
        "begin_norm_axis": _LONG,
        "epsilon": Scalar("f", 1e-5),
        "_elementwise_affine": _BOOL,
        "begin_params_axis": _LONG,
    },
    "LeakyRelu": {"negative_slope": _FLOAT},
    "LRN": {"depth_radius": _LONG, "bias": _FLOAT, "alpha": _FLOAT, "beta": _FLOAT},
    "LSTM": {
        "bidirectional": _BOOL,
        "_has_bias": _BOOL,
        **dict.fromkeys(("_input_size", "_hidden_size", "_num_layers", "_num_directions"), _LONG),
        "_dropout": _FLOAT,
        "zoneout_cell": _FLOAT,
        "zoneout_hidden": _FLOAT,
    },
    "MatMulFusion": {"transpose_a": _BOOL, "transpose_b": _BOOL} | _FUSED,
    "NonMaxSuppression": {"center_point_box": _LONG},
    "PadFusion": {"_paddings": _PAIRS, "padding_mode": _enum("CONSTANT REFLECT SYMMETRIC"), "constant_value": _FLOAT},
    "PowFusion": {"scale": _ONE, "shift": _FLOAT},
    "PReLUFusion": {"channel_shared": _BOOL},
    "QuantDTypeCast": {"_src_t": _LONG, "dst_t": _LONG} | _AXIS,
    "Range": {"_d_type": _LONG, "start": _LONG, "limit": _LONG, "delta": Scalar("q", 1)},
    "ReduceFusion": {
        "keep_dims": _BOOL,
        "mode": Enum([f"Reduce{mode}" for mode in _names("Mean Max Min Prod Sum SumSquare ASum All L2")], "B"),
        "reduce_to_end": _BOOL,
        "coeff": _FLOAT,
    },
    "Resize": {
        "_format": _FORMAT,
        "method": _enum("LINEAR NEAREST CUBIC"),
        "new_height": _LONG,
        "new_width": _LONG,
        "_preserve_aspect_ratio": _BOOL,
        "coordinate_transform_mode": _enum("ASYMMETRIC ALIGN_CORNERS HALF_PIXEL"),
        "cubic_coeff": _FLOAT,
    },
    "ReverseV2 Softmax Squeeze Unsqueeze": _AXES,
    "ScaleFusion": _AXIS | _FUSED,
    "SliceFusion": {"axes": _LONGS},
    "SpaceToBatch SpaceToBatchND": {"block_shape": _LONGS, "paddings": _PAIRS},
    "SpaceToDepth": {"block_size": _LONG},
    "Split": {"output_num": _LONG, "size_splits": _LONGS} | _AXIS,
    "StridedSlice": {f"{part}_mask": _LONG for part in _names("begin end ellipsis new_axis shrink_axis")},
    "TileFusion": {"dims": _LONGS},
    "TopKFusion": {"sorted": Scalar("?", True)} | _AXIS,
}
ATTRIBUTES = {name: fields for names, fields in _ATTRIBUTES.items() for name in names.split()}
"""For the primitives that we define, up to the last field that has an effect."""

_QUANTISATION = {
    "scale": Scalar("d", 1.0),
    "zero_point": _INT,
    "_min": Scalar("d"),
    "_max": Scalar("d"),
    "_narrow": _BOOL,
    "bits": Scalar("i", 8),
    "is_set": _BOOL,
    "variance_correction": _ONE,
    "mean_correction": _FLOAT,
}
_TENSOR = {
    "_node_type": _INT,
    "data_type": _INT,
    "dims": Vector(_INT),
    "format": _FORMAT,
    "_references": _INT,
    "_offset": _INT,
    "data": bytes,
    "quantisation": Vector(_QUANTISATION),
    "clusters": _FLOATS,
    "name": str,
    "is_huffman_coded": _BOOL,
    "compression": _enum("NONE INDEXING SPARSE FSE BITPACKING FSE_INT FSE_INFER", "I"),
    "external_data": Vector({"_checksum": str, "location": str, "offset": _LONG, "length": Scalar("q", -1)}),
}
_NODE = {
    "name": str,
    "_node_type": _INT,
    "primitive": {
        "value_type": Scalar("B"),
        "value": Union({PRIMITIVES.index(name): fields for name, fields in ATTRIBUTES.items()}),
    },
    "inputs": _INDICES,
    "outputs": _INDICES,
    "quant_type": _enum("NONE AWARE_TRAINING WEIGHT_QUANT POST_TRAINING WEIGHT ALL DYNAMIC", "I"),
}
GRAPH = {
    "_name": str,
    "version": str,
    "_framework": _INT,
    "inputs": _INDICES,
    "outputs": _INDICES,
    "_pool_size": _INT,
    "nodes": Vector(_NODE),
    "tensors": Vector(_TENSOR),
    "subgraphs": Vector({"name": str, "inputs": _INDICES, "outputs": _INDICES, "nodes": _INDICES, "tensors": _INDICES}),
    "is_obfuscated": _BOOL,
}
