"""A table of operations with their inputs and parameters, and what NumPy, SciPy or PyTorch gives for them."""

from typing import NamedTuple

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

from nputwin import nnrt

_random = np.random.default_rng(0)


def floats(*shape):
    return (_random.standard_normal(shape) * 3).astype(np.float32)


def ints(values):
    return np.array(values, np.int32)


class Case(NamedTuple):
    """Arrays among the operands are the model's inputs; Python's lists and numbers become constants."""

    method: str
    operands: tuple
    expected: object
    parameters: dict

    @property
    def arrays(self):
        return [x for x in self.operands if isinstance(x, np.ndarray)]

    def build(self, dynamic_axes=0):
        """The first input's leading `dynamic_axes` are declared unknown."""
        graph, first = nnrt.Graph(), self.arrays[0]

        def operand(x):
            shape = [-1 if x is first and axis < dynamic_axes else n for axis, n in enumerate(x.shape)]
            return graph.input(x.dtype, shape)

        operands = [operand(x) if isinstance(x, np.ndarray) else x for x in self.operands]
        results = getattr(graph, self.method)(*operands, **self.parameters)
        return graph.finish(*results if isinstance(results, list) else [results])

    def check(self, results):
        expected = self.expected(*self.arrays)
        for actual, wanted in zip(results, expected if isinstance(expected, list) else [expected], strict=True):
            wanted = np.asarray(wanted)
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":  # a few roundings of the largest value, as a short sum makes
                epsilon = np.finfo(wanted.dtype).eps * (1 if wanted.dtype == np.float16 else 8)
                np.testing.assert_allclose(actual, wanted, rtol=epsilon, atol=epsilon * abs(wanted).max())
            else:
                np.testing.assert_array_equal(actual, wanted)


CASES = []


def case(method, operands, expected, **parameters):
    CASES.append(Case(method, tuple(operands), expected, parameters))


def in_torch(function):
    return lambda *arrays: function(*map(torch.from_numpy, arrays)).numpy()


def in_nchw(function):
    """PyTorch's function on NHWC images and OHWI weights."""
    return in_torch(
        lambda *xs: function(*(x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in xs)).permute(0, 2, 3, 1)
    )


A, B, ROW = floats(2, 3, 4), floats(2, 3, 4), floats(4)
POSITIVE, TIES = abs(A) + 0.1, np.arange(-3, 3, 0.5, np.float32)
WHOLE, DIVISORS = ints([[7, -7, 3], [0, 5, -4]]), ints([2, 5, -3])
FLAGS, OTHER_FLAGS = A > -2, B > 0
IMAGE = floats(2, 7, 6, 4)

for method, x, expected in [
    ("abs", A, np.abs),
    ("ceil", A, np.ceil),
    ("cos", A, np.cos),
    ("erf", A, scipy.special.erf),
    ("exp", A, np.exp),
    ("floor", A, np.floor),
    ("gelu", A, in_torch(F.gelu)),
    ("hard_sigmoid", A, in_torch(F.hardsigmoid)),
    ("hswish", A, in_torch(F.hardswish)),
    ("log", POSITIVE, np.log),
    ("logical_not", FLAGS, np.logical_not),
    ("neg", WHOLE, np.negative),
    ("rank", A, lambda x: ints(3)),
    ("reciprocal", A, np.reciprocal),
    ("relu", A, in_torch(F.relu)),
    ("relu6", A * 2, in_torch(F.relu6)),
    ("round", TIES, np.rint),
    ("rsqrt", POSITIVE, in_torch(torch.rsqrt)),
    ("shape", A, lambda x: ints(x.shape)),
    ("sigmoid", A, scipy.special.expit),
    ("sigmoid", A.astype(np.float16), in_torch(torch.sigmoid)),
    ("sin", A, np.sin),
    ("sqrt", POSITIVE, np.sqrt),
    ("square", A, np.square),
    ("swish", A, in_torch(F.silu)),
    ("tanh", A, np.tanh),
]:
    case(method, [x], expected)

for method, expected in [
    ("add", np.add),
    ("bias_add", np.add),
    ("div", np.divide),
    ("eltwise", np.multiply),
    ("maximum", np.maximum),
    ("minimum", np.minimum),
    ("mod", np.fmod),
    ("mul", np.multiply),
    ("squared_difference", lambda a, b: (a - b) ** 2),
    ("sub", np.subtract),
]:
    case(method, [A, ROW], expected)
for method in ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal"):
    case(method, [WHOLE, ints([7, 5, 0])], getattr(np, method))
for method in ("logical_and", "logical_or"):
    case(method, [FLAGS, OTHER_FLAGS], getattr(np, method))

case("add", [A, B], lambda a, b: np.maximum(a + b, 0), activation=nnrt.OH_NN_FUSED_RELU)
case("mul", [A, B], lambda a, b: np.clip(a * b, 0, 6), activation=nnrt.OH_NN_FUSED_RELU6)
case("div", [WHOLE, DIVISORS], in_torch(lambda a, b: torch.div(a, b, rounding_mode="trunc")))
case("mod", [WHOLE, DIVISORS], np.fmod)
case("eltwise", [A, B], np.add, mode=1)
case("eltwise", [A, B], np.maximum, mode=2)
case("pow", [POSITIVE, ROW / 4], lambda x, y: (2 * x + 1) ** y, scale=2, shift=1)
case("pow", [A, 3], lambda x: x**3)
case("exp", [A], lambda x: 2 ** (1 + x / 2), base=2, scale=0.5, shift=1)
case("gelu", [A], in_torch(lambda x: F.gelu(x, approximate="tanh")), approximate=True)
case("leaky_relu", [A], in_torch(lambda x: F.leaky_relu(x, 0.25)), negative_slope=0.25)
case("prelu", [IMAGE, ROW], in_nchw(F.prelu))
case("clip", [A], lambda x: np.clip(x, -1, 2), min=-1, max=2)
case("clip", [WHOLE], lambda x: np.clip(x, -1, 4), min=-1, max=4)
case("scale", [A, floats(3), floats(3)], lambda x, s, b: x * s[:, None] + b[:, None], axis=1)
case("where", [FLAGS[0, 0], A, B], np.where)
case("select", [FLAGS, A, B], np.where)
case("select", [np.array([True, False]), A, B], lambda c, a, b: np.stack([a[0], b[1]]))
case("assert_", [np.array([True]), A], lambda condition, data: condition, summarize=3)
case("cast", [A, nnrt.OH_NN_INT32], lambda x: x.astype(np.int32))
case("cast", [WHOLE, nnrt.OH_NN_FLOAT16], lambda x: x.astype(np.float16))
case(
    "quant_dtype_cast",
    [A],
    lambda x: np.clip(np.rint(x / np.float32(0.03)) + 100, 0, 255).astype(np.uint8),
    out=nnrt.Output(np.uint8, scale=0.03, zero_point=100),
)

for name, expected in [("max", np.max), ("mean", np.mean), ("min", np.min), ("prod", np.prod), ("sum", np.sum)]:
    case(f"reduce_{name}", [A, [0, -1]], lambda x, expected=expected: expected(x, (0, 2)))
case("reduce_l2", [A, [1]], lambda x: np.linalg.norm(x, axis=1, keepdims=True), keep_dims=True)
case("reduce_sum", [A, [1]], lambda x: x.sum((1, 2)) / 2, reduce_to_end=True, coeff=0.5)
case("reduce_mean", [np.full((2, 5), 100, np.int8), [1]], lambda x: x.mean(1).astype(np.int8))
case("reduce_all", [FLAGS, [2]], lambda x: x.all(2))
case("all", [FLAGS, [1]], lambda x: x.all(1, keepdims=True), keep_dims=1)
case("arg_max", [A], lambda x: ints(x.argmax(-1)))
case("arg_max", [A], lambda x: x.argmax(1, keepdims=True), axis=1, keepdims=True, out=nnrt.Output(np.int64))
case("arg_max", [A], lambda x: x.max(0), axis=0, out_max_value=True)
case("arg_max", [A], in_torch(lambda x: x.topk(2).indices.int()), top_k=2)
case("top_k", [A, 3], lambda x: [np.sort(x)[..., :0:-1], ints(np.argsort(-x)[..., :3])], axis=-1)
case("top_k", [A, 1], lambda x: [x.max(0)[None], ints(x.argmax(0)[None])])
case("top_k", [A, 2], lambda x: [np.sort(x, 1)[:, 1:], ints(np.argsort(x, 1)[:, 1:])], axis=1, sorted=False)

case("softmax", [A], lambda x: scipy.special.softmax(x, 1), axis=1)
case("log_softmax", [A], lambda x: scipy.special.log_softmax(x, 0))
case(
    "batch_norm",
    [IMAGE, ROW, floats(4), floats(4), abs(floats(4))],
    in_nchw(lambda x, scale, offset, mean, variance: F.batch_norm(x, mean, variance, scale, offset, eps=1e-4)),
)
case(
    "instance_norm",
    [A, floats(3), floats(3)],
    in_torch(lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.5)),
    epsilon=0.5,
)
case("layer_norm", [A, floats(3, 4), floats(3, 4)], in_torch(lambda x, w, b: F.layer_norm(x, (3, 4), w, b, 1e-7)))
case(
    "layer_norm",
    [A, ROW, floats(4)],
    in_torch(lambda x, w, b: F.layer_norm(x, (4,), w, b, 0.5)),
    begin_norm_axis=2,
    epsilon=0.5,
)
case("l2_normalize", [A], lambda x: x / np.linalg.norm(x))
case("l2_normalize", [A], in_torch(lambda x: F.normalize(x, dim=(1, 2)).relu()), axis=[1, -1], activation=1)
case(
    "lrn",
    [IMAGE],
    in_nchw(lambda x: F.local_response_norm(x, 3, 3 * 0.25, 0.75, 2)),
    depth_radius=1,
    bias=2,
    alpha=0.25,
    beta=0.75,
)

KERNELS, BIAS = floats(6, 3, 2, 4), floats(6)
case("conv2d", [IMAGE, KERNELS, BIAS], in_nchw(F.conv2d), pad_mode=1)
case("conv2d", [IMAGE, KERNELS, BIAS], in_nchw(lambda x, w, b: F.conv2d(F.pad(x, (0, 1, 1, 1)), w, b)), pad_mode=0)
case(
    "conv2d",
    [IMAGE, KERNELS, BIAS],
    in_nchw(lambda x, w, b: F.conv2d(F.pad(x, (0, 0, 1, 1)), w, b, 2)),
    pad_mode=0,
    strides=[2, 2],
)
case(
    "conv2d",
    [IMAGE, floats(6, 3, 2, 2), BIAS],
    in_nchw(lambda x, w, b: F.relu6(F.conv2d(F.pad(x, (2, 3, 0, 1)), w, b, (2, 1), 0, (1, 2), 2))),
    pad=[0, 1, 2, 3],
    strides=[2, 1],
    dilation=[1, 2],
    group=2,
    activation=nnrt.OH_NN_FUSED_RELU6,
)
case(
    "depthwise_conv2d_native",
    [IMAGE, floats(8, 3, 3, 1), floats(8)],
    in_nchw(lambda x, w, b: F.conv2d(x, w, b, (1, 2), 1, groups=4)),
    pad=[1, 1, 1, 1],
    strides=[1, 2],
)


def transposed(x, weight, bias, groups=1, **options):
    """PyTorch keeps these weights as [inputs, outputs / groups, height, width]."""
    return F.conv_transpose2d(
        x, weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1), bias, groups=groups, **options
    )


case(
    "conv2d_transpose",
    [IMAGE, floats(6, 3, 2, 2), BIAS],
    in_nchw(lambda *xs: transposed(*xs, 2, stride=(2, 3), padding=(1, 0), output_padding=(1, 2), dilation=(1, 2))),
    strides=[2, 3],
    pad=[1, 1, 0, 0],
    output_paddings=[1, 2],
    dilation=[1, 2],
    group=2,
)
case(
    "conv2d_transpose",
    [IMAGE, KERNELS, BIAS],
    in_nchw(lambda *xs: transposed(*xs, stride=2)[:, :, :14]),
    strides=[2, 2],
    pad_mode=0,
)
case("full_connection", [A, floats(6, 12), BIAS], in_torch(lambda x, w, b: F.linear(x.flatten(1), w, b)))
case("full_connection", [A, floats(6, 4), BIAS], in_torch(lambda *xs: F.linear(*xs).relu()), axis=2, activation=1)
case("full_connection", [A, floats(6, 4), BIAS], lambda x, w, b: x.reshape(6, 4) @ w.T, has_bias=False)
case("matmul", [A, floats(4, 5)], np.matmul)
case("matmul", [A, floats(5, 3)], lambda a, b: a.swapaxes(1, 2) @ b.T, transpose_a=True, transpose_b=True)
case("matmul", [WHOLE * 10_000, WHOLE], lambda a, b: a @ b.T, transpose_b=True)
case("matmul", [A.astype(np.float16), B.astype(np.float16)], lambda a, b: a @ b.swapaxes(1, 2), transpose_b=True)

for method, pool in [("avg_pool", F.avg_pool2d), ("max_pool", F.max_pool2d)]:
    for margins, options, parameters in [
        ((0, 0, 0, 0), {"kernel_size": (3, 2), "stride": (2, 1)}, {"pad_mode": 1}),
        ((0, 1, 1, 1), {"kernel_size": (3, 3), "stride": (2, 2)}, {"pad_mode": 0}),
        ((2, 0, 1, 0), {"kernel_size": (2, 2), "stride": (1, 1)}, {"pad": [1, 0, 2, 0]}),
        ((0, 0, 0, 1), {"kernel_size": (3, 2), "stride": (2, 3)}, {"pad": [0, 1, 0, 0], "round_mode": 1}),
    ]:

        def pooled(x, pool=pool, margins=margins, options=options | {"ceil_mode": "round_mode" in parameters}):
            return pool(F.pad(x, margins, "replicate"), **options)

        case(method, [IMAGE], in_nchw(pooled), **options, **parameters)
    case(method, [IMAGE], in_nchw(lambda x, pool=pool: pool(x, x.shape[2:])), global_=True)


def resized(size, **options):
    return in_nchw(lambda x: F.interpolate(x.double(), size, mode="bilinear", **options).float())


def resized_from_the_corner(x):
    for axis, length in ((1, 10), (2, 4)):
        old = np.arange(x.shape[axis])
        x = np.apply_along_axis(
            lambda line, old=old, n=length: np.interp(np.arange(n) * len(old) / n, old, line), axis, x
        )
    return x.astype(np.float32)


SIZE = {"new_height": 10, "new_width": 4}
case("resize_bilinear", [IMAGE], resized_from_the_corner, **SIZE)
case("resize_bilinear", [IMAGE], resized((10, 4), align_corners=True), **SIZE, coordinate_transform_mode=1)
case("resize_bilinear", [IMAGE], resized((10, 4)), **SIZE, coordinate_transform_mode=2, exclude_outside=1)
case("resize_bilinear", [IMAGE], resized((5, 4)), **SIZE, coordinate_transform_mode=2, preserve_aspect_ratio=True)


def interleaved(x):
    y = np.empty((2, 6, 6, 2), x.dtype)
    for number, (row, column) in enumerate(np.ndindex(2, 3)):
        y[:, row::2, column::3] = x[2 * number : 2 * number + 2]
    return y[:, 1:, :-2]


def blocks(x, rows, columns):
    return [x[:, :, row::rows, column::columns] for row, column in np.ndindex(rows, columns)]


PLANES = floats(2, 8, 2, 4)
case("batch_to_space_nd", [floats(12, 3, 2, 2)], interleaved, blocksize=[2, 3], crops=[[1, 0], [0, 2]])
case(
    "space_to_batch_nd",
    [IMAGE],
    lambda x: np.concatenate(blocks(np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 2)]), 2, 3)),
    block_shape=[2, 3],
    paddings=[[1, 1], [0, 2]],
)
case("space_to_depth", [PLANES], lambda x: np.concatenate(blocks(x, 2, 2), 1), block_size=2)
case("depth_to_space", [PLANES], in_torch(lambda x: F.pixel_shuffle(x, 2)), block_size=2, mode=1)
case("depth_to_space", [np.concatenate(blocks(PLANES, 2, 2), 1)], lambda x: PLANES, block_size=2)

case("reshape", [A, [4, -1]], lambda x: x.reshape(4, -1))
case("flatten", [A], lambda x: x.reshape(6, 4), axis=-1)
case("transpose", [A, [2, 0, 1]], lambda x: x.transpose(2, 0, 1))
case("expand_dims", [A, -1], lambda x: x[..., None])
case("unsqueeze", [A], lambda x: x[:, None], axis=1)
case("squeeze", [floats(2, 1, 3, 1)], lambda x: x[:, 0], axis=[1])
case("squeeze", [floats(2, 1, 3, 1)], np.squeeze, out=nnrt.Output(np.float32, [-1, -1]))
case("concat", [A, B, floats(2, 1, 4)], lambda *xs: np.concatenate(xs, 1), axis=1)
case("stack", [A, B], lambda *xs: np.stack(xs, -1), axis=-1)
case("split", [A], lambda x: np.split(x, 2, 2), axis=2, output_num=2)
case("split", [A], lambda x: np.split(x, [1, 3], -1), axis=-1, size_splits=[1, -1, 1])
case("unstack", [A], lambda x: list(x.swapaxes(0, 1)), axis=1)
case("tile", [WHOLE, [2, 1, 3]], lambda x: np.tile(x, (2, 1, 3)))
case("broadcast_to", [floats(3, 1)], lambda x: np.broadcast_to(x, (2, 3, 4)), shape=[2, -1, 4])
case("fill", [ints(7), [2, 3]], lambda value: np.full((2, 3), value))
case(
    "constant_of_shape",
    [ints([2, 3])],
    lambda shape: np.full(shape, 5, np.int64),
    value=[5],
    out=nnrt.Output(np.int64, [-1, -1]),
)
case("range", [WHOLE], lambda x: np.arange(9, -2, -3, np.int32), start=9, limit=-2, delta=-3)

case("slice", [A, [1, 0, 1], [1, 2, 3]], lambda x: x[1:, :2, 1:])
case("slice", [A, [1], [2]], lambda x: x[..., 1:3], axes=[-1])
case("crop", [A, [2, 2, 2]], lambda x: x[:, 1:3, 2:4], axis=1, offset=[1, 2])
case("crop", [A, [1, 2, 2]], lambda x: x[1:, 1:, 1:3], offset=[1])
case("strided_slice", [A, [1, -1, 1], [0, 0, 9], [1, -1, 2]], lambda x: x[:, -1::-1, 1:9:2], begin_mask=1, end_mask=3)
case(
    "strided_slice",
    [A, [0, 0, -2], [0, 0, 0], [1, 1, 1]],
    lambda x: x[None, ..., -2],
    new_axis_mask=1,
    ellipsis_mask=2,
    shrink_axis_mask=4,
)
MARGINS = [[0, 1], [2, 0], [1, 3]]
case("pad", [A, MARGINS], lambda x: np.pad(x, MARGINS, constant_values=1.5), constant_value=1.5)
case("pad", [A, MARGINS], lambda x: np.pad(x, MARGINS, "reflect"), padding_mode=1)
case("pad", [A, MARGINS], lambda x: np.pad(x, MARGINS, "symmetric"), padding_mode=2)
PLACES = ints([[1, 2], [0, 0], [1, 0]])
case("gather", [A, PLACES, 1], lambda x, places: x.take(places, 1))
case("gather_nd", [A, PLACES], lambda x, places: x[tuple(places.T)])
case(
    "one_hot",
    [ints([[0, 2], [3, -1]]), 3, 5.0, -1.0],
    lambda x: np.where(x[:, None] == np.arange(3)[:, None], 5, -1).astype("f4"),
    axis=1,
)


def dense(*shape):
    return in_torch(lambda places, values: torch.zeros(shape).index_put(tuple(places.T), values, accumulate=True))


case("sparse_to_dense", [PLACES, floats(3), [2, 3]], dense(2, 3))
case("scatter_nd", [ints([[1], [0], [1]]), floats(3, 4), [3, 4]], dense(3, 4))


def lstm_case(layers, bidirectional, has_bias):
    cells = layers * (1 + bidirectional)

    def expected(x, w_ih, w_hh, bias, hx, cx):
        module = torch.nn.LSTM(4, 2, layers, has_bias, bidirectional=bidirectional).requires_grad_(False)
        for weights, *arrays in zip(module.all_weights, w_ih, w_hh, bias[:, :8], bias[:, 8:], strict=True):
            for weight, array in zip(weights, arrays, strict=False):
                weight.copy_(torch.from_numpy(array))
        y, states = module(torch.from_numpy(x), (torch.from_numpy(hx), torch.from_numpy(cx)))
        return [y, *states]

    shapes = [(3, 5, 4), (cells, 8, 4), (cells, 8, 2), (cells, 16), (cells, 5, 2), (cells, 5, 2)]
    results = [nnrt.Output(np.float32, [-1] * 3)] * 3
    options = {"bidirectional": bidirectional, "has_bias": has_bias, "hidden_size": 2, "num_layers": layers}
    case("lstm", [floats(*shape) / 6 for shape in shapes], expected, **options, out=results)


lstm_case(1, False, False)
lstm_case(2, True, True)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(corners, scores, most):
    kept = []
    for anchor in np.argsort(-scores):
        if scores[anchor] >= 0.6 and all(overlap(corners[anchor], corners[other]) <= 0.3 for other in kept):
            kept.append(anchor)
    return kept[:most]


def detections(boxes, scores, anchors, is_regular):
    centres = boxes[..., :2] / 10 * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(boxes[..., 2:] / 5) * anchors[:, 2:] / 2
    results = [np.zeros((len(boxes), *shape), np.float32) for shape in ((10, 4), (10,), (10,), ())]
    for image, (corners, table) in enumerate(
        zip(np.dstack([centres - halves, centres + halves]), scores[..., 1:], strict=True)
    ):
        if is_regular:
            pairs = [(anchor, kind) for kind in range(3) for anchor in suppress(corners, table[:, kind], 2)]
            pairs = sorted(pairs, key=lambda pair: -table[pair])[:5]
        else:
            pairs = [
                (anchor, kind)
                for anchor in suppress(corners, table.max(1), 5)
                for kind in np.argsort(-table[anchor])[:2]
            ]
        for place, (anchor, kind) in enumerate(pairs):
            for result, value in zip(results, (corners[anchor], kind, table[anchor, kind]), strict=False):
                result[image, place] = value
        results[3][image] = len(pairs)
    return results


SCORES = (_random.random((2, 12, 4)) * [[[1]], [[0.65]]]).astype(np.float32)  # the second image has few above 0.6
for is_regular in (False, True):
    case(
        "detection_post_process",
        [floats(2, 12, 4) / 3, SCORES, np.hstack([_random.random((12, 2)), np.full((12, 2), 0.7)]).astype(np.float32)],
        lambda *arrays, is_regular=is_regular: detections(*arrays, is_regular),
        scale=[10, 10, 5, 5],
        nms_iou_threshold=0.3,
        nms_score_threshold=0.6,
        max_detections=5,
        detections_per_class=2,
        max_classes_per_detection=2,
        num_classes=3,
        use_regular_nms=is_regular,
    )
