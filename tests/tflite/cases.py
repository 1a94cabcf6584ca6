"""A seeded model of each operator. `CASES` gives its builder, and the types that each interpreter runs it in."""

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.writer import Model, T, const, single

CASES = {}
_TYPES = {
    "f": "float32",
    "b": "int8",
    "u": "uint8",
    "s": "int16",
    "i": "int32",
    "?": "bool",
    "h": "hybrid",
    "4": "int4",
}


class Draw:
    """Tensors of one type, with random shapes, scales and zero points. Their values include both extremes."""

    def __init__(self, seed, form):
        self.random, self.form = np.random.default_rng(seed), form
        self.dtype = {"hybrid": "float32", "int4": "int8"}.get(form, form)
        self.is_quantised = self.dtype in ("int8", "uint8", "int16")

    def n(self, least, greatest):
        return int(self.random.integers(least, greatest + 1))

    def flag(self):
        return bool(self.n(0, 1))

    def shape(self, rank=None):
        return (*(self.n(1, 6) for _ in range((rank or self.n(1, 4)) - 1)), self.n(2, 40))

    def values(self, shape, dtype):
        if dtype in ("float32", "bool"):
            x = self.random.standard_normal(shape, np.float32)
            return x > 0 if dtype == "bool" else x
        least, greatest = (-50, 50) if dtype == "int32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return (
            self.random.integers(least - (greatest - least) // 16, greatest + (greatest - least) // 16, shape)
            .clip(least, greatest)
            .astype(dtype)
        )

    def out(self, shape, reach=None, zero_point=None, dtype=None):
        """`reach` is about the largest real value."""
        dtype = dtype or self.dtype
        if dtype not in ("int8", "uint8", "int16"):
            return T(dtype, shape)
        info = np.iinfo(dtype)
        if zero_point is None:
            zero_point = 0 if dtype == "int16" else self.n(info.min, info.max)
        return T(dtype, shape, (reach or 4) * self.random.uniform(0.4, 2) / 2 ** (info.bits - 1), zero_point)

    def x(self, shape=None, dtype=None, **options):
        tensor = self.out(self.shape() if shape is None else shape, dtype=dtype, **options)
        return tensor._replace(data=self.values(tensor.shape, tensor.dtype), is_fed=True)

    def positive(self, shape=None):
        x = self.x(shape, zero_point={"int8": -128}.get(self.dtype, 0))
        return x._replace(data=x.data if self.dtype in ("int8", "uint8") else abs(x.data.clip(-32000, 32000)) + 1)

    def like(self, x, shape):
        return x._replace(shape=tuple(shape), data=None, is_fed=False)

    def other(self, x, shape):
        return x._replace(shape=tuple(shape), data=self.values(shape, x.dtype))

    def weights(self, shape, axis=None, size=1.0):
        """With a scale for each place on `axis`, half of the time."""
        if self.form == "float32":
            return const(size * self.values(shape, "float32"), "float32")
        if self.form == "uint8":
            return self.x(shape, reach=size)._replace(is_fed=False)
        top, count = 7 if self.form == "int4" else 127, shape[axis] if axis is not None and self.flag() else 1
        scales = size * self.random.uniform(0.5, 2, count) / top
        return T(
            "int4" if top == 7 else "int8",
            shape,
            scales,
            0,
            self.random.integers(-top, top + 1, shape, np.int8),
            axis or 0,
        )

    def bias(self, x, weights, count):
        if not self.is_quantised:
            return const(self.values(count, "float32"), "float32")
        dtype, scale = "int64" if self.dtype == "int16" else "int32", np.float32(x.scale) * np.float32(weights.scale)
        return T(dtype, (count,), scale, 0, (self.values(count, "float32") / scale).astype(dtype))

    def fused(self):
        return {"fused_activation_function": self.n(0, 3)}


def case(names, litert, micro=""):
    def register(build):
        for name in names.split():
            CASES[name] = (build, {"litert": [_TYPES[x] for x in litert], "micro": [_TYPES[x] for x in micro]})
        return build

    return register


def unary(names, litert, micro="", options=None, positive=False, **output):
    @case(names, litert, micro)
    def build(op, d):
        x = d.positive() if positive else d.x()
        return single(op, [x], [d.out(x.shape, **output)], options)


unary("SIN COS FLOOR CEIL ROUND SQUARE NEG ZEROS_LIKE", "f", "f")
unary("SIGN", "fi")
unary("LOGICAL_NOT", "?", "?")
unary("ABS", "fbs", "fbs")
unary("EXP", "fbs", "f", reach=30)
unary("LOG", "fbs", "f", positive=True)
unary("SQRT", "fbs", "f", positive=True)
unary("RSQRT", "fbs", "fbs", positive=True)
unary("RELU", "fbus", "fbs")
unary("RELU6", "fbus", "fbs")
unary("RELU_N1_TO_1 RELU_0_TO_1", "fbu")
unary("ELU", "fb", "fb")
unary("HARD_SWISH", "fbu", "fb")


def fixed(d, shape, scale, zero_point):
    """An output whose quantisation the operator prescribes, given for int8."""
    forms = {"int8": (scale, zero_point), "uint8": (scale, zero_point + 128), "int16": (2**-15, 0)}
    return T(d.dtype, shape, *forms.get(d.dtype, ()))


@case("LOGISTIC TANH", "fbus", "fbs")
def sigmoid(op, d):
    x = d.x(reach=8)
    x = x._replace(scale=2.0 ** -d.n(11, 13)) if d.dtype == "int16" and d.flag() else x
    return single(op, [x], [fixed(d, x.shape, *((2**-8, -128) if op == "LOGISTIC" else (2**-7, 0)))])


@case("SOFTMAX", "fbus", "fbs")
def softmax(op, d):
    x = d.x(reach=d.n(1, 40))
    return single(op, [x], [fixed(d, x.shape, 2**-8, -128)], "Softmax", beta=d.n(1, 4) / 2)


@case("LOG_SOFTMAX", "fbu", "fb")
def log_softmax(op, d):
    x = d.x(reach=d.n(1, 20))
    return single(op, [x], [fixed(d, x.shape, 2**-4, 127)])


@case("L2_NORMALIZATION", "fbu", "fb")
def l2_normalization(op, d):
    return single(op, [x := d.x()], [fixed(d, x.shape, 2**-7, 0)], "L2Norm")


@case("GELU", "fbu")
def gelu(op, d):
    return single(op, [x := d.x()], [d.out(x.shape)], "Gelu", approximate=d.flag())


@case("LEAKY_RELU", "fbus", "fbs")
def leaky_relu(op, d):
    return single(op, [x := d.x()], [d.out(x.shape)], "LeakyRelu", alpha=d.random.uniform(0, 1.5))


@case("PRELU", "fbu", "fb")
def prelu(op, d):
    x = d.x(d.shape(4))
    return single(op, [x, d.x((1, 1, x.shape[3]), reach=1)._replace(is_fed=False)], [d.out(x.shape)])


@case("LOCAL_RESPONSE_NORMALIZATION", "f")
def lrn(op, d):
    return single(
        op,
        [x := d.x(d.shape(4))],
        [d.out(x.shape)],
        "LocalResponseNormalization",
        radius=2,
        bias=1.5,
        alpha=0.3,
        beta=0.75,
    )


def broadcasting(d):
    shape = d.shape()
    return shape, tuple(n if d.n(0, 2) else 1 for n in shape)[d.n(0, len(shape) - 1) :]


def binary(names, litert, micro, options=None, reach=8, dtype=None, fuses=False, shares=False, positive=False):
    @case(names, litert, micro)
    def build(op, d):
        shape, other = broadcasting(d)
        a = d.positive(shape) if op == "POW" else d.x(shape)
        b = d.other(a, other) if shares else d.positive(other) if positive else d.x(other)
        if positive and d.dtype in ("int8", "uint8"):
            b = b._replace(data=b.data.clip(b.zero_point + 1))
        y = d.like(a, shape) if shares else d.out(shape, reach, dtype=dtype)
        return single(op, [a, b], [y], options, **(d.fused() if fuses else {}))


binary("ADD", "fbusi", "fbs", "Add", fuses=True)
binary("SUB", "fbusi", "fbs", "Sub", fuses=True)
binary("MUL", "fbusi", "fbsi", "Mul", fuses=True)
binary("DIV", "fbui", "fb", "Div", fuses=True, positive=True)
binary("SQUARED_DIFFERENCE", "fbi", "fbs", reach=60)
binary("MAXIMUM MINIMUM", "fbusi", "fbs", shares=True)
binary("FLOOR_DIV FLOOR_MOD", "fi", "f", positive=True)
binary("POW", "f", "")
binary("LOGICAL_AND LOGICAL_OR", "?", "?")
binary("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "fbui", "fb", dtype="bool")
binary("BITWISE_XOR RIGHT_SHIFT", "i", "")


@case("ATAN2", "f")
def atan2(op, d):
    return single(op, [x := d.x(), d.x(x.shape)], [d.out(x.shape)])


@case("ADD_N", "fi", "fb")
def add_n(op, d):
    return single(op, [x := d.x(), d.other(x, x.shape), d.other(x, x.shape)], [d.out(x.shape, 12)])


@case("SELECT SELECT_V2", "fb")
def select(op, d):
    x = d.x(d.shape(3))
    condition = d.x(x.shape[:1] if op == "SELECT" else x.shape[1:], "bool")
    return single(op, [condition, x, d.other(x, x.shape)], [d.like(x, x.shape)])


@case("QUANTIZE", "fbus", "fbs")
def quantize(op, d):
    x = d.x()
    return single(op, [x], [d.out(x.shape, dtype="int8" if d.flag() or d.dtype in ("int8", "uint8") else "int16")])


@case("DEQUANTIZE", "bus", "bs")
def dequantize(op, d):
    return single(op, [x := d.x()], [T("float32", x.shape)])


@case("CAST", "fbi?", "fb")
def cast(op, d):
    return single(op, [x := d.x()], [T("int32" if d.dtype == "float32" else "float32", x.shape)])


def windows(d, extent, dilates=True):
    """Options, the kernel, and the output's height and width."""
    kernel, strides, is_valid = (d.n(1, 3), d.n(1, 4)), (d.n(1, 2), d.n(1, 3)), d.flag()
    dilations = (d.n(1, 2), d.n(1, 2)) if dilates else (1, 1)
    sizes = [
        -(-(n - is_valid * (k - 1) * e) // s) for n, k, s, e in zip(extent, kernel, strides, dilations, strict=True)
    ]
    options = {"padding": int(is_valid), "stride_h": strides[0], "stride_w": strides[1]} | d.fused()
    return (
        options | ({"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]} if dilates else {}),
        kernel,
        sizes,
    )


def image(d, channels=None):
    return d.x((d.n(1, 2), d.n(7, 12), d.n(7, 12), channels or d.n(1, 36)))


@case("CONV_2D", "fbush4", "fbs4")
def conv_2d(op, d):
    x, outputs = image(d), d.n(2, 40)
    options, kernel, sizes = windows(d, x.shape[1:3])
    weights = d.weights((outputs, *kernel, x.shape[3]), 0, 0.2)
    return single(
        op, [x, weights, d.bias(x, weights, outputs)], [d.out((x.shape[0], *sizes, outputs), 8)], "Conv2D", **options
    )


@case("DEPTHWISE_CONV_2D", "fbus4", "fbs4")
def depthwise_conv_2d(op, d):
    x, multiplier = image(d), d.n(1, 2)
    (options, kernel, sizes), outputs = windows(d, x.shape[1:3]), multiplier * x.shape[3]
    weights, y = d.weights((1, *kernel, outputs), 3), d.out((x.shape[0], *sizes, outputs), 8)
    return single(
        op, [x, weights, d.bias(x, weights, outputs)], [y], "DepthwiseConv2D", depth_multiplier=multiplier, **options
    )


@case("TRANSPOSE_CONV", "fbus", "fbs")
def transpose_conv(op, d):
    extent, outputs = (d.n(5, 12), d.n(5, 12)), d.n(2, 20)
    options, kernel, sizes = windows(d, extent, dilates=False)
    x, y = d.x((1, *sizes, d.n(1, 20))), d.out((1, *extent, outputs), 8)
    weights = d.weights((outputs, *kernel, x.shape[3]), 0, 0.2)
    return single(op, [const(y.shape), weights, x, d.bias(x, weights, outputs)], [y], "TransposeConv", **options)


@case("CONV_3D", "f")
def conv_3d(op, d):
    x, options = d.x((1, 4, 5, 6, 3)), {"stride_d": 1, "stride_h": 2, "stride_w": 1, "dilation_w_factor": 2}
    return single(
        op, [x, d.weights((2, 3, 2, 3, 5)), d.bias(x, None, 5)], [d.out((1, 4, 3, 6, 5))], "Conv3D", **options
    )


@case("FULLY_CONNECTED", "fbush4", "fbs4")
def fully_connected(op, d):
    x, outputs, keeps = d.x(d.shape(3)), d.n(2, 70), d.flag()
    weights, rows = (
        d.weights((outputs, x.shape[2]), None if d.form == "int4" else 0, 0.4),
        x.shape[:2] if keeps else (x.shape[0] * x.shape[1],),
    )
    options = {"keep_num_dims": keeps, "asymmetric_quantize_inputs": d.flag()} | d.fused()
    return single(
        op, [x, weights, d.bias(x, weights, outputs)], [d.out((*rows, outputs), 8)], "FullyConnected", **options
    )


@case("BATCH_MATMUL", "fbs", "fbs")
def batch_matmul(op, d):
    (m, k, n), adj_x, adj_y = (d.n(1, 20) for _ in range(3)), d.flag(), d.flag()
    a, b = d.x((2, 3, *(m, k)[:: 1 - 2 * adj_x])), d.x((d.n(0, 1) * 2 + 1, *(k, n)[:: 1 - 2 * adj_y]))
    return single(op, [a, b], [d.out((2, 3, m, n), 60)], "BatchMatMul", adj_x=adj_x, adj_y=adj_y)


@case("AVERAGE_POOL_2D MAX_POOL_2D", "fbus", "fbs")
@case("L2_POOL_2D", "f", "f")
def pool(op, d):
    x = image(d)
    options, kernel, sizes = windows(d, x.shape[1:3], dilates=False)
    return single(
        op,
        [x],
        [d.like(x, (x.shape[0], *sizes, x.shape[3]))],
        "Pool2D",
        filter_height=kernel[0],
        filter_width=kernel[1],
        **options,
    )


@case("RESIZE_BILINEAR", "fbus", "fb")
@case("RESIZE_NEAREST_NEIGHBOR", "fbus", "fbs")
def resize(op, d):
    x, size, mode = image(d, 3), [d.n(1, 25), d.n(1, 25)], d.n(0, 2)
    options = {"align_corners": mode == 1, "half_pixel_centers": mode == 2}
    return single(op, [x, const(size)], [d.like(x, (x.shape[0], *size, 3))], op.title().replace("_", ""), **options)


def reduced(d, x):
    axes, keeps = sorted({d.n(0, len(x.shape) - 1) for _ in range(2)}), d.flag()
    return axes, keeps, np.sum(x.data, tuple(axes), keepdims=keeps).shape


@case("MEAN SUM", "fbus", "fbs")
@case("REDUCE_MAX REDUCE_MIN", "fbi", "fb")
@case("REDUCE_PROD", "f")
@case("REDUCE_ALL", "?", "?")
@case("REDUCE_ANY", "?")
def reduce(op, d):
    x = d.x(d.shape(4))
    axes, keeps, shape = reduced(d, x)
    y = d.out(shape, 4 if op == "MEAN" else 30) if op in ("MEAN", "SUM") and d.n(0, 3) else d.like(x, shape)
    return single(op, [x, const(axes)], [y], "Reducer", keep_dims=keeps)


@case("ARG_MAX ARG_MIN", "fbu", "fb")
def arg_extreme(op, d):
    x, axis = d.x(d.shape(3)), d.n(0, 2)
    return single(
        op, [x, const([axis])], [T("int32", x.data.sum(axis).shape)], op.title().replace("_", ""), output_type=2
    )


@case("TOPK_V2", "fb")
def top_k(op, d):
    x = d.x((3, 50))
    return single(op, [x, const(7)], [d.like(x, (3, 7)), T("int32", (3, 7))])


@case("CUMSUM", "fi", "fb")
def cumsum(op, d):
    x = d.x(d.shape(3))
    return single(op, [x, const(d.n(-3, 2))], [d.out(x.shape, 30)], "Cumsum", exclusive=d.flag(), reverse=d.flag())


def moved(op, litert, micro, shape, parameters, *results, options=None, first=0, **fields):
    """`first` parameters come before x."""

    @case(op, litert, micro)
    def build(op, d):
        x, constants = d.x(shape), [const(x) if not callable(x) else x(d) for x in parameters]
        return single(
            op, [*constants[:first], x, *constants[first:]], [d.like(x, y) for y in results], options, **fields
        )


X = (2, 4, 6, 8)
moved("RESHAPE", "fb", "fb", X, [[8, -1, 2]], (8, 24, 2))
moved("SQUEEZE", "fb", "fb", (1, 3, 1, 5), [], (1, 3, 5), options="Squeeze", squeeze_dims=[-2])
moved("EXPAND_DIMS", "fb", "fb", (3, 5), [-2], (3, 1, 5))
moved("TRANSPOSE", "fb", "fb", X, [[2, 0, 3, 1]], (6, 2, 8, 4))
moved("BROADCAST_TO", "fb", "fb", (3, 1), [[2, 3, 5]], (2, 3, 5))
moved("TILE", "fb", "", (3, 2), [[2, 3]], (6, 6))
moved("UNPACK", "fb", "fb", (3, 2, 5), [], (3, 5), (3, 5), options="Unpack", num=2, axis=1)
moved("SPLIT", "fb", "fb", X, [-2], *[(2, 4, 2, 8)] * 3, options="Split", first=1, num_splits=3)
moved("SPLIT_V", "fb", "fb", (3, 9), [[2, -1, 3], 1], (3, 2), (3, 4), (3, 3), options="SplitV", num_splits=3)
moved("PAD", "fbus", "fbs", X, [[[0, 1], [2, 0], [1, 3], [0, 0]]], (3, 6, 10, 8))
moved("PADV2", "f", "f", (3, 4), [[[0, 1], [2, 0]], lambda d: const([2.5], "float32")], (4, 6))
moved("MIRROR_PAD", "fb", "fb", (3, 4), [[[2, 1], [0, 3]]], (6, 7), options="MirrorPad", mode=0)
moved("SLICE", "fb", "fb", X, [[1, 0, 2, 3], [1, -1, 3, -1]], (1, 4, 3, 5))
moved(
    "STRIDED_SLICE",
    "fbs",
    "fbs",
    X,
    [[1, -1, 0, 1], [2, 0, 4, 100], [1, -2, 1, 3]],
    (2, 4, 3),
    options="StridedSlice",
    end_mask=2,
    shrink_axis_mask=1,
)
moved("REVERSE_V2", "fb", "fb", X, [[2]], X)
moved("REVERSE_SEQUENCE", "f", "", X, [[3, 0, 6, 1]], X, options="ReverseSequence", seq_dim=2, batch_dim=1)
moved("GATHER", "fb", "fb", X, [[[5, 0, 2], [1, 1, 4]]], (2, 4, 3, 8), options="Gather", axis=2, batch_dims=1)
moved("GATHER_ND", "fb", "fb", X, [[[1, 3], [0, 2], [1, 0]]], (3, 6, 8))
moved("EMBEDDING_LOOKUP", "f", "f", (7, 5), [[6, 0, 3]], (3, 5), first=1)
moved("SPACE_TO_DEPTH", "fb", "fb", X, [], (2, 2, 3, 32), options="SpaceToDepth", block_size=2)
moved("DEPTH_TO_SPACE", "fb", "fb", X, [], (2, 8, 12, 2), options="DepthToSpace", block_size=2)
# TFLite Micro pads with memory that it never set.
moved("SPACE_TO_BATCH_ND", "fb", "", X, [[3, 2], [[1, 1], [0, 2]]], (12, 2, 4, 8))
moved("BATCH_TO_SPACE_ND", "fb", "fb", (12, 2, 4, 8), [[3, 2], [[1, 1], [0, 2]]], X)
moved("FILL", "f", "f", (), [[3, 2]], (3, 2), first=1)
moved("DYNAMIC_UPDATE_SLICE", "f", "f", (5, 6), [lambda d: d.x((2, 3)), [4, 1]], (5, 6))


@case("CONCATENATION", "fbu", "fbs")
@case("PACK", "fb", "fb")
def join(op, d):
    x = d.x((3, 5))
    if op == "PACK":
        return single(op, [x, d.other(x, (3, 5))], [d.like(x, (3, 2, 5))], "Pack", values_count=2, axis=1)
    second = d.x((3, 7)) if d.dtype == "uint8" else d.other(x, (3, 7))
    return single(op, [x, second], [d.like(x, (3, 12))], "Concatenation", axis=-1)


@case("SHAPE", "f", "f")
@case("RANK", "f")
def shape_of(op, d):
    return single(
        op,
        [d.x(X)],
        [T("int32", (4,) if op == "SHAPE" else ())],
        *["Shape"] * (op == "SHAPE"),
        **({"out_type": 2} if op == "SHAPE" else {}),
    )


@case("BROADCAST_ARGS", "i", "i")
def broadcast_args(op, d):
    return single(op, [const([3, 1, 5])._replace(is_fed=True), const([4, 1])], [T("int32", (3,))])


@case("RANGE", "fi")
def range_(op, d):
    return single(
        op, [const(2, d.dtype)._replace(is_fed=True), const(11, d.dtype), const(2, d.dtype)], [T(d.dtype, (5,))]
    )


@case("ONE_HOT", "f")
def one_hot(op, d):
    return single(
        op,
        [const([[0, 5], [-1, 2]])._replace(is_fed=True), const(4), const(2, "float32"), const(-1, "float32")],
        [d.out((2, 4, 2))],
        "OneHot",
        axis=1,
    )


@case("SCATTER_ND", "f")
def scatter_nd(op, d):
    return single(op, [const([[2], [0], [2]]), d.x((3, 4)), const([5, 4])], [d.out((5, 4))])


@case("WHERE", "?")
def where(op, d):
    return single(op, [d.x((3, 4))], [T("int64", (1, 2))])


@case("RFFT2D REAL IMAG COMPLEX_ABS", "f")
def spectrum(op, d):
    model = single("RFFT2D", [d.x((3, 1, 20)), const([1, 32])], [T("complex64", (3, 1, 17))])
    model.add("REAL" if op == "RFFT2D" else op, model.graph.outputs, [d.out((3, 1, 17))])
    return model


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "f")
def suppression(op, d):
    numbers = [const(x, "float32") for x in (0.3, -0.5, 0.4)[: 2 + op.endswith("5")]]
    return single(
        op,
        [d.x((60, 4)), d.x((60,)), const(8), *numbers],
        [T("int32", (8,)), *[d.out((8,))] * op.endswith("5"), T("int32", ())],
    )


@case("TFLite_Detection_PostProcess", "f", "f")
def detection(op, d):
    options = {
        "max_detections": 6,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "use_regular_nms": d.flag(),
        "detections_per_class": 4,
    }
    options |= {
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.4,
        "y_scale": 10.0,
        "x_scale": 10.0,
        "h_scale": 5.0,
        "w_scale": 5.0,
    }
    inputs = [d.x((1, 40, 4)), d.x((1, 40, 4)), const(d.random.uniform(0.1, 0.9, (40, 4)), "float32")]
    return single(op, inputs, list(map(d.out, [(1, 6, 4), (1, 6), (1, 6), (1,)])), custom=flexbuffers.Dumps(options))


@case("SVDF", "fb", "fb")
def svdf(op, d):
    x, (units, rank, length) = d.x((2, d.n(3, 30))), (d.n(1, 9), d.n(1, 2), d.n(2, 8))
    state = d.out((2, units * rank * length), 12, dtype="int16" if d.is_quantised else None)._replace(is_variable=True)
    in_time = d.x((units * rank, length), state.dtype, reach=0.5)._replace(is_fed=False)
    in_time = in_time._replace(data=in_time.data // 16) if d.is_quantised else in_time
    inputs = [x, d.weights((units * rank, x.shape[1]), size=0.3), in_time, d.bias(state, in_time, units), state]
    return single(op, inputs, [d.out((2, units), 1)], "SVDF", rank=rank, fused_activation_function=1)


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN", "fh")
def rnn(op, d):
    x, state = d.x((2, 9) if op == "RNN" else (2, 4, 9)), d.out((2, 5))._replace(is_variable=True)
    inputs = [x, d.weights((5, 9), size=0.3), d.weights((5, 5), size=0.3), d.bias(x, None, 5), state]
    return single(
        op, inputs, [d.out((*x.shape[:-1], 5))], "RNN" if op == "RNN" else "SequenceRNN", fused_activation_function=4
    )


def lstm_inputs(d, x, batch, width, is_plain=True):
    outputs = width if is_plain else 5
    hidden = d.out((batch, outputs), 1)._replace(is_variable=True)
    cell = T(
        *(("int16", (batch, width), 2.0 ** -d.n(10, 14)) if d.is_quantised else ("float32", (batch, width))),
        is_variable=True,
    )
    weights, recurrent = ([d.weights((width, n), size=0.3) for _ in range(4)] for n in (x.shape[-1], outputs))
    peepholes, projection = [None] * 3, [None] * 2
    if not is_plain:
        peepholes, projection = [d.weights((width,)) for _ in range(3)], [d.weights((5, width)), d.weights((5,))]
    inputs = [x, *weights, *recurrent, *peepholes, *(d.bias(x, w, width) for w in weights), *projection, hidden, cell]
    return [*inputs, *(None if is_plain else d.weights((width,)) for _ in range(4))], hidden


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", "fbh", "fb")
def sequence_lstm(op, d):
    x, time_major, width = d.x((3, 4, d.n(3, 30))), d.flag(), d.n(2, 30)
    inputs, hidden = lstm_inputs(d, x, x.shape[time_major], width)
    y = d.like(hidden, (3, 4, width))._replace(is_variable=False)
    intermediates = [*[T("float32", (0,))] * 4, y._replace(shape=(0,))] if d.is_quantised else ()
    options = {"fused_activation_function": 4, "cell_clip": d.n(0, 1) * 1.5, "time_major": time_major}
    return single(op, inputs, [y], "UnidirectionalSequenceLSTM", intermediates, **options)


@case("LSTM", "f")
def lstm(op, d):
    inputs, _ = lstm_inputs(d, d.x((2, 7)), 2, 9, is_plain=False)
    if d.flag():  # the input gate is coupled to the forget gate
        inputs = [None if position in (1, 5, 9, 12, 20) else x for position, x in enumerate(inputs)]
    return single(op, inputs, [d.out((2, 5))], "LSTM", fused_activation_function=4, cell_clip=1.0, proj_clip=2.0)


@case("IF", "f", "f")
def branch(op, d):
    x = d.x((3,))
    model = single(op, [d.x((1,), "bool"), x], [y := d.out((3,))], "If", then_subgraph_index=1, else_subgraph_index=2)
    for name in ("NEG", "SQUARE"):
        model.subgraph()
        model.add(name, [x], [y])
    return model


@case("WHILE", "f", "f")
def loop(op, d):
    x, count, y = d.x((3,)), const([d.n(0, 4)])._replace(is_fed=True), [T("int32", (1,)), d.out((3,))]
    model = single(op, [count, x], y, "While", cond_subgraph_index=1, body_subgraph_index=2)
    model.subgraph()
    model.add("LESS", [count, const([4])], [T("bool", (1,))])
    model.tensor(x)
    model.subgraph()
    counted = model.add("ADD", [count, const([1])], y[:1], "Add")
    model.graph.outputs = [*counted, *model.add("SIN", [x], y[1:])]
    return model


@case("CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", "f", "f")
def variable(op, d):
    model, y, resource = Model(), d.out((3,)), [T("resource", ())]
    model.add("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)
    handle = model.add("VAR_HANDLE", [], resource, "VarHandle", container="", shared_name="total")
    total = model.add("ADD", [*model.add("READ_VARIABLE", handle, [y]), d.x((3,))], [y], "Add")
    model.add("ASSIGN_VARIABLE", [*handle, *total], [])
    model.add("NEG", model.add("READ_VARIABLE", handle, [y]), [y])
    model.subgraph()
    handle = model.add("VAR_HANDLE", [], resource, "VarHandle", container="", shared_name="total")
    model.add("ASSIGN_VARIABLE", [*handle, const([1, 2, 3], "float32")], [])
    return model


def built(op, form, seed):
    return CASES[op][0](op, Draw([seed, *op.encode()], form))
