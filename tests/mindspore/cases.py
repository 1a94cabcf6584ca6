"""Models of one primitive each. `python -m tests.mindspore.cases` records what MindSpore Lite gives for them."""

import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from tests.mindspore.lite import Lite, Refused
from tests.mindspore.writer import constant, one_node, quantisation, serialise, tensor, variable

RECORDED = Path(__file__).with_name("recorded.npz")
CASES = {}
_counts = Counter()


def case(op_type, *operands, **attributes):
    _counts[op_type] += 1
    CASES[f"{op_type}-{_counts[op_type]}"] = one_node(op_type, *operands, **attributes)


def floats(*shape, seed=0):
    """Its values depend on nothing else in this file, or on NumPy's version."""
    return np.random.RandomState(zlib.crc32(repr((shape, seed)).encode())).normal(0, 2, shape).astype(np.float32)


def weights(*shape, seed=1):
    return constant(floats(*shape, seed=seed) / 4)


def codes(*shape, seed=0):
    return (floats(*shape, seed=seed) * 25).clip(-127, 127).astype(np.int8)


def pairs(*rows):
    return {"data": [{"data": row} for row in rows]}


A, B, ROW, IMAGE = floats(2, 3, 4), floats(2, 3, 4, seed=1), floats(4), floats(1, 5, 6, 4)
POSITIVE, TIES = abs(A) + 0.1, np.arange(-4, 4, 0.5, np.float32)
WHOLE, DIVISORS = np.int32([[7, -7, 3], [0, 5, -4]]), np.int32([[2, 5, -3], [1, -2, -3]])
BOOL, INT = [tensor(bool)], [tensor(np.int32)]

for name in ("Abs", "Ceil", "Cos", "Erf", "Floor", "Neg", "Reciprocal", "Sin", "Square", "ZerosLike", "OnesLike"):
    case(name, A)
for name in ("Log", "Log1p", "Rsqrt", "Sqrt"):
    case(name, POSITIVE)
for name in ("Shape", "Rank", "Size"):
    case(name, A, outputs=INT)
for name in ("AddFusion", "SubFusion", "MulFusion", "DivFusion"):
    case(name, A, ROW, activation_type="RELU6")
for name in ("Maximum", "Minimum", "SquaredDifference", "RealDiv", "BiasAdd", "Mod", "FloorMod", "FloorDiv"):
    case(name, A, ROW)
for name in ("DivFusion", "Mod", "FloorMod", "FloorDiv"):
    case(name, WHOLE, DIVISORS)
for name in ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"):
    case(name, A.round(), B.round(), outputs=BOOL)
for name in ("LogicalAnd", "LogicalOr"):
    case(name, A > 0, B > 0)
    case(name, A.round(), B.round())
for kind in ("RELU", "RELU6", "SIGMOID", "TANH", "HSWISH", "HSIGMOID", "SWISH", "GELU", "SOFTPLUS"):
    case("Activation", 2 * A, activation_type=kind)
case("Activation", A, activation_type="GELU", approximate=True)
case("Activation", A, activation_type="ELU", alpha=0.5)
case("Activation", A, activation_type="LEAKY_RELU", alpha=0.2)
case("Activation", A, activation_type="HARD_TANH", min_val=-1, max_val=2)
case("Round", TIES)
case("Round", A)
case("LogicalNot", A > 0)
case("IsFinite", np.float32([1, np.inf, np.nan, -np.inf]), outputs=BOOL)
case("Elu", A, alpha=0.5)
case("LeakyRelu", A, negative_slope=0.1)
case("ExpFusion", A)
case("ExpFusion", A, base=2, scale=0.5, shift=1)
case("PowFusion", POSITIVE, [1.5], scale=2, shift=1)
case("PowFusion", A, [3.0])
case("Clip", A, min=-1, max=2)
case("PReLUFusion", IMAGE, weights(4, 1, 1))
case("PReLUFusion", IMAGE, weights(1), channel_shared=True)
case("ScaleFusion", A, weights(3), weights(3, seed=2), axis=1, activation_type="RELU")
case("ScaleFusion", A, weights(4), axis=-1)
for mode in ("PROD", "SUM", "MAXIMUM"):
    case("Eltwise", A, B, mode=mode)
case("AddN", A, B, POSITIVE)
case("Where", A > 0, A, B, outputs=[tensor(np.float32)])
case("Select", A > 0, A, B, outputs=[tensor(np.float32)])
case("Cast", A, [34], outputs=INT)
case("Cast", WHOLE, [43], outputs=[tensor(np.float32)])
case("Cast", A > 0, [43], outputs=[tensor(np.float32)])

for name in ("AvgPoolFusion", "MaxPoolFusion"):
    case(name, IMAGE, kernel_size=[3, 3], strides=[2, 2], pad=[1, 1, 0, 2])
    case(name, IMAGE, kernel_size=[3, 3], strides=[2, 2], pad_mode="SAME", activation_type="RELU")
    case(name, IMAGE, kernel_size=[2, 3], strides=[2, 2], pad=[0, 0, 1, 1], round_mode="CEIL")
    case(name, IMAGE, kernel_size=[3, 3], strides=[2, 2], pad=[1, 1, 1, 1], pad_mode="VALID")
    case(name, IMAGE, kernel_size=[7, 3], strides=[2, 2], pad_mode="VALID")
    case(name, IMAGE, strides=[1, 1], global_=True)
for method in ("LINEAR", "NEAREST", "CUBIC"):
    for mode in ("ASYMMETRIC", "ALIGN_CORNERS", "HALF_PIXEL"):
        options = {"method": method, "coordinate_transform_mode": mode, "cubic_coeff": -0.75}
        case("Resize", floats(1, 5, 6, 1), new_height=9, new_width=4, **options)
for size in ([7, 3], [1, 4, 8, 1], [1.5, 0.5], [2]):
    case("Resize", floats(1, 5, 6, 1), size, method="NEAREST")
case("DepthToSpace", floats(1, 2, 3, 8), block_size=2)
case("DepthToSpace", floats(1, 2, 3, 8), block_size=2, mode="CRD")
case("SpaceToDepth", floats(1, 4, 6, 2), block_size=2)
for suffix in ("", "ND"):
    case(f"SpaceToBatch{suffix}", floats(1, 3, 4, 2), block_shape=[2, 3], paddings=pairs([1, 0], [0, 2]))
    case(f"BatchToSpace{suffix}", floats(6, 2, 2, 2), block_shape=[2, 3], crops=pairs([1, 0], [0, 2]))
case("SpaceToBatchND", floats(1, 3, 4, 2), [2, 3], [[1, 0], [0, 2]])
case("BatchToSpaceND", floats(6, 2, 2, 2), [2, 3], [[1, 0], [0, 2]])


def convolution(op_type, x, weight, *bias, group=1, **options):
    shape = weight.array.shape
    outputs = shape[0] if op_type == "Conv2DFusion" else shape[3] * group
    plain = {"stride": [1, 1], "dilation": [1, 1], "pad_list": [0] * 4, "_kernel_size": shape[1:3], "_format": "NHWC"}
    case(op_type, x, weight, *bias, group=group, _in_channel=4, _out_channel=outputs, **plain | options)


convolution("Conv2DFusion", IMAGE, weights(3, 3, 2, 4), weights(3), pad_list=[1, 0, 2, 1], activation_type="RELU6")
convolution("Conv2DFusion", IMAGE, weights(3, 3, 3, 4), pad_mode="SAME", stride=[2, 2])
convolution("Conv2DFusion", IMAGE, weights(3, 3, 3, 4), pad_mode="VALID", pad_list=[1] * 4, stride=[2, 2])
convolution("Conv2DFusion", IMAGE, weights(6, 2, 2, 2), weights(6), group=2, dilation=[2, 3])
convolution("Conv2DFusion", IMAGE, weights(4, 3, 3, 1), weights(4), group=4, pad_mode="SAME")
convolution("Conv2DFusion", IMAGE, weights(8, 3, 3, 1), weights(8), group=4)
SMALL, TRANSPOSED = floats(1, 3, 2, 4), "Conv2dTransposeFusion"
convolution(TRANSPOSED, SMALL, weights(4, 3, 3, 2), weights(2), stride=[2, 2], pad_list=[1] * 4, output_paddings=[1, 0])
convolution(TRANSPOSED, SMALL, weights(4, 3, 4, 2), stride=[2, 2], pad_mode="SAME")
convolution(TRANSPOSED, SMALL, weights(4, 1, 2, 2), stride=[3, 3], pad_mode="SAME")
convolution(TRANSPOSED, SMALL, weights(4, 2, 2, 2), pad_mode="VALID", activation_type="RELU")
convolution(TRANSPOSED, SMALL, weights(4, 2, 2, 2), dilation=[2, 2])
convolution(TRANSPOSED, SMALL, weights(4, 2, 2, 1), weights(4), group=4, stride=[2, 2])
case("FullConnection", A, weights(5, 12), weights(5), has_bias=True, use_axis=True, axis=1, activation_type="RELU")
case("FullConnection", A, weights(5, 4), axis=1)
case("MatMulFusion", A, weights(4, 5), weights(5), activation_type="RELU6")
case("MatMulFusion", A, B, transpose_a=True)
case("MatMulFusion", A, weights(5, 4), transpose_b=True)
case("MatMulFusion", A, weights(4))

STATISTICS = [weights(4), constant(abs(floats(4, seed=2)))]
case("Softmax", A, axis=[1])
case("LogSoftmax", A, axis=-1)
case("LRN", SMALL, depth_radius=1, bias=1, alpha=0.3, beta=0.75)
case("FusedBatchNorm", SMALL, weights(4, seed=3), weights(4, seed=4), *STATISTICS)
case("BatchNorm", SMALL, *STATISTICS, epsilon=0.01)
case("InstanceNorm", SMALL, *STATISTICS, epsilon=0.01)
case("InstanceNorm", variable(floats(1, 4, 3, 2), format="NCHW"), *STATISTICS, epsilon=0.01)
case("GroupNormFusion", variable(floats(2, 4, 3, 2), format="NCHW"), *STATISTICS, num_groups=2)
case("LayerNormFusion", A, *STATISTICS, begin_norm_axis=-1, begin_params_axis=-1)
case("LayerNormFusion", A, *STATISTICS, begin_norm_axis=1, begin_params_axis=2, outputs=3)
case("L2NormalizeFusion", A, axis=[-1], epsilon=12)
case("L2NormalizeFusion", A / 1e5, epsilon=1e-12)
case("GLU", A)

case("Concat", A, B, axis=-2)
case("Stack", A, B, axis=1)
case("Unstack", A, axis=1, outputs=3)
case("Split", A, axis=2, output_num=2, outputs=2)
case("Split", A, axis=-1, output_num=2, size_splits=[1, -1], outputs=2)
case("Reshape", A, [0, -1, 2])
case("Flatten", A, axis=2)
case("ExpandDims", A, [-1])
case("Unsqueeze", A, axis=[0, 3])
case("Squeeze", A[:1, :, :1])
case("Squeeze", A[:1, :, :1], axis=[-1])
case("Transpose", A, [2, 0, 1])
case("Transpose", A, [0, 2, 3, 1])
case("Transpose", A[0], [0, 2, 3, 1])
case("TileFusion", A[0], [2, 1])
case("TileFusion", A[0], [2], dims=[1])
case("BroadcastTo", ROW[None], shape=[3, -1])
case("BroadcastTo", ROW[None], [2, 3, 1])
case("Fill", ROW[:1], [2, 3])
case("ConstantOfShape", np.int32([2, 3]), data_type=43, value=[1.5], outputs=[tensor(np.float32)])
case("Range", np.int32([7]), [-2], [-3])
case("Range", np.float32([0.5]), [2.0], [0.4])
case("Range", np.int32([0]), start=1, limit=8, delta=3)

case("SliceFusion", A, [0, 1, 1], [-1, 2, 2], axes=[0, 1, 2])
case("StridedSlice", A, [1, 0, 3], [2, 0, 0], [1, 2, -2], end_mask=2, shrink_axis_mask=1)
case("StridedSlice", A, [0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2)
case("StridedSlice", A, [1, -1], [2**31 - 1, -(2**31)], [2, 1], [2, -1])
case("Crop", IMAGE, floats(1, 5, 3, 2), axis=2, offsets=[2, 1])
for mode in ("CONSTANT", "REFLECT", "SYMMETRIC"):
    case("PadFusion", floats(1, 3, 3, 1), [[0, 0], [1, 2], [2, 0], [0, 0]], padding_mode=mode, constant_value=3)
case("PadFusion", A[0], [1, 0, 0, 2], [7.0])
case("Gather", A, np.int32([[2, -1], [0, 1]]), [1])
case("GatherNd", A, np.int32([[1, 2], [0, 1]]))
case("GatherD", A[0], [1], np.int32([[3, 0], [1, 1], [2, 0]]))
case("ScatterNd", np.int32([[1], [3], [1]]), A[0], [4, 4], outputs=[tensor(np.float32)])
case("ScatterNdUpdate", A, np.int32([[1, 2], [0, 1]]), B[0, :2])
case("TensorScatterAdd", A, np.int32([[1, 2], [1, 2]]), B[0, :2])
case("SparseToDense", np.int32([[0, 1], [2, 2]]), [3, 4], ROW[:2], [9.0], outputs=[tensor(np.float32)])
case("OneHot", np.int32([[0, 2], [-1, 5]]), [3], [2.0], [-1.0], axis=1, outputs=[tensor(np.float32)])
case("OneHot", np.int32([[0, 2], [-1, 5]]), [3], [2.0, -1.0], axis=-1, outputs=[tensor(np.float32)])
case("ReverseV2", A, axis=[0, 2])

for mode in ("Mean", "Max", "Min", "Prod", "Sum", "SumSquare", "ASum", "L2"):
    case("ReduceFusion", A, [-1], mode=f"Reduce{mode}", keep_dims=mode == "Max")
case("ReduceFusion", A, [0, 2], mode="ReduceL2")
case("ReduceFusion", A, [0, 2], mode="ReduceSumSquare")
case("ReduceFusion", A, mode="ReduceSum")
case("ReduceFusion", A, [1], mode="ReduceSum", reduce_to_end=True, keep_dims=True, coeff=0.5)
case("ReduceFusion", WHOLE, [1], mode="ReduceMean")
case("ReduceFusion", A > -2, [1], mode="ReduceAll")
case("CumSum", A, [1])
case("CumSum", A, [-1], exclusive=True, reverse=True)
case("TopKFusion", A, [2], axis=-1, outputs=[tensor(np.float32), *INT])
case("TopKFusion", A, [3], axis=-1, sorted=False, outputs=[tensor(np.float32), *INT])
case("TopKFusion", A, [2], axis=1, outputs=[tensor(np.float32), *INT])
for name in ("ArgMaxFusion", "ArgMinFusion"):
    case(name, A, axis=1, top_k=1, outputs=INT)
    case(name, A, axis=-1, top_k=2, out_max_value=True)
    case(name, A, axis=0, top_k=1, keep_dims=True, outputs=[*INT, tensor(np.float32)])

for sides in (1, 2):
    state, options = floats(sides, 3, 5), {"bidirectional": sides == 2}
    parameters = [weights(sides, 20, 4), weights(sides, 20, 5), weights(sides, 40)]
    case("LSTM", A, *parameters, state, -state, outputs=3, **options)

CORNERS, SCORES = floats(1, 12, 2) / 4, abs(floats(1, 2, 12)) / 4
BOXES = np.concatenate([CORNERS, CORNERS + 1], -1)
case("NonMaxSuppression", BOXES, SCORES, [8], [0.3], [0.2], outputs=INT)
case("NonMaxSuppression", BOXES, SCORES, [20], [0.1], center_point_box=1, outputs=INT)
case("NonMaxSuppression", BOXES[0], SCORES[0, 0], [4], [0.3], [0.2], outputs=INT)
case("NonZero", A > 2, outputs=INT)
for is_regular in (False, True):
    options = {"scale": [10, 10, 5, 5], "nms_iou_threshold": 0.4, "nms_score_threshold": 0.2, "num_classes": 2}
    options |= {"max_detections": 4, "detections_per_class": 3, "max_classes_per_detection": 1}
    operands = floats(1, 12, 4), abs(floats(1, 12, 3)) / 4, constant(abs(BOXES[0]))
    case("DetectionPostProcess", *operands, use_regular_nms=is_regular, outputs=4, **options)

SCALES = [0.01, 0.02, 0.004]
CORRECTED = quantisation(SCALES, 3, variance_correction=1.1, mean_correction=0.01)
for rows in (quantisation(0.01, 3), CORRECTED):
    case("MatMulFusion", A, constant(codes(4, 3), quantisation=rows), quant_type="WEIGHT")
case("Gather", constant(codes(4, 3), quantisation=CORRECTED), np.int32([2, 0]), [1], quant_type="WEIGHT")
convolution(TRANSPOSED, SMALL, constant(codes(4, 2, 2, 3), quantisation=CORRECTED), quant_type="WEIGHT")
case("MatMulFusion", A, constant(floats(4, 3).astype(np.float16)))


def stored(*shape, seed=0, scale=0.05):
    return variable(codes(*shape, seed=seed), quantisation=quantisation(scale, -5))


def in_int8(scale=0.07, zero_point=4):
    return {"outputs": [tensor(np.int8, quantisation=quantisation(scale, zero_point))], "quant_type": "ALL"}


BIAS = constant(np.int32([300, -2000, 50]), quantisation=quantisation(np.multiply(SCALES, 0.05), bits=32))
FILTERS, MATRIX = (constant(codes(*shape), quantisation=quantisation(SCALES)) for shape in ((3, 3, 3, 4), (3, 4)))
case("QuantDTypeCast", A, _src_t=43, dst_t=32, **in_int8())
case("QuantDTypeCast", stored(3, 4), _src_t=32, dst_t=43, outputs=[tensor(np.float32)])
case("QuantDTypeCast", stored(3, 4), _src_t=32, dst_t=37, outputs=[tensor(np.uint8, quantisation=quantisation(1))])
convolution("Conv2DFusion", stored(1, 5, 6, 4), FILTERS, BIAS, pad_mode="SAME", activation_type="RELU", **in_int8(0.2))
case("FullConnection", stored(6, 4), MATRIX, BIAS, has_bias=True, **in_int8())
case("MatMulFusion", stored(6, 4), MATRIX, BIAS, transpose_b=True, **in_int8())
for name in ("AddFusion", "SubFusion", "MulFusion"):
    case(name, stored(1, 3, 2, 4), stored(1, 3, 2, 4, seed=1, scale=0.02), **in_int8())
case("Concat", stored(3, 4), stored(3, 4, seed=1, scale=0.02), axis=1, **in_int8())
for name in ("AvgPoolFusion", "MaxPoolFusion"):
    case(name, stored(1, 5, 6, 4), kernel_size=[3, 3], strides=[2, 2], pad_mode="SAME", **in_int8())
for kind in ("RELU", "HSWISH"):
    case("Activation", stored(6, 4), activation_type=kind, **in_int8())
case("Activation", stored(6, 4), activation_type="SIGMOID", **in_int8(1 / 256, -128))
case("Softmax", stored(6, 4), axis=[-1], **in_int8(1 / 256, -128))
case("Reshape", stored(6, 4), [3, 8], **in_int8())
case("Transpose", stored(6, 4), [1, 0], **in_int8(0.05, -5))
case("PadFusion", stored(1, 2, 2, 1), [[0, 0], [1, 0], [0, 1], [0, 0]], **in_int8(0.05, -5))


def in_lite(lite, folder, name):
    root, feed = CASES[name]
    (path := Path(folder, f"{name}.ms")).write_bytes(serialise(root))
    return lite.run(path, feed.values())


def record():
    results = {}
    with Lite() as lite, tempfile.TemporaryDirectory() as folder:
        for name in CASES:
            try:
                results |= {f"{name}.{output}": x for output, x in in_lite(lite, folder, name).items()}
            except Refused as refusal:
                print(f"{name} is refused: {refusal}")
    np.savez_compressed(RECORDED, **results)


if __name__ == "__main__":
    record()
