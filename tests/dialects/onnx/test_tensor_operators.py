"""Tensor operators against ONNX Runtime, at old opsets and with extents that change between the runs of a session."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import nputwin
from tests.support import one_node

rng = np.random.default_rng(0)


def floats(*shape, scale=1):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def words(*values):
    return np.array(values, object)


def assert_agrees(engine, op_type, feeds, stored=None, **options):
    """`stored` inputs are constants or absent, and follow those of the feeds."""
    stored = stored or {}
    constants = [name for name, x in stored.items() if x is not None]
    model, _ = one_node(op_type, feeds[0] | stored, constants=constants, **options)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 3, 1
    ours = nputwin.InferenceSession(model, engine=engine)
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    for feed in feeds:
        feed = {name: x for name, x in feed.items() if x is not None}
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            if expected.dtype.kind == "f":  # a few hundred roundings of terms near 1, or one of float16
                bound = max(2e-5, np.finfo(expected.dtype).eps)
                np.testing.assert_allclose(actual, expected, bound, bound, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def each(*shapes):
    return [{"x": floats(*shape, scale=3)} for shape in shapes]


IMAGES = each((2, 3, 7, 10), (1, 2, 12, 5))


@pytest.mark.parametrize(
    ("op_type", "opset", "attributes"),
    [
        *((name, 7, {}) for name in ("Elu", "Selu", "LeakyRelu", "HardSigmoid", "Softplus", "Softsign", "Hardmax")),
        ("Selu", 7, {"alpha": 2.0, "gamma": 3.0}),
        ("Celu", 12, {"alpha": 2.0}),
        ("Shrink", 9, {"bias": 0.25, "lambd": 1.5}),
        ("ThresholdedRelu", 10, {"alpha": -1.0}),
        ("Hardmax", 11, {"axis": -2}),
        ("Hardmax", 13, {"axis": 1}),
        ("Softmax", 7, {"axis": 2}),
        ("LogSoftmax", 11, {}),
        ("Clip", 7, {"min": -1.0}),
        *((f"Reduce{name}", 7, {"axes": [1, 3]}) for name in ("L1", "L2", "LogSumExp", "SumSquare")),
        ("ReduceLogSumExp", 13, {"keepdims": 0}),
        ("Pad", 7, {"pads": [0, 1, 2, -1, 0, 0, -2, 3], "value": 1.5}),
        ("Pad", 7, {"pads": [0, 0, 2, 4, 0, 1, 3, 0], "mode": "reflect"}),
        ("Upsample", 7, {"scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", 7, {"scales": [1.0, 1.0, 2.0, 1.7], "mode": "linear"}),
        ("TopK", 7, {"k": 2, "axis": 2, "outputs": 2}),
    ],
)
def test_one_input(engine, op_type, opset, attributes):
    assert_agrees(engine, op_type, IMAGES, opset=opset, **attributes)


@pytest.mark.parametrize("op_type", ["ReduceL1", "ReduceL2", "ReduceSumSquare", "Sign", "Shrink"])
def test_integers(engine, op_type):
    assert_agrees(engine, op_type, [{"x": np.array([[3, -4, 0], [-7, 1, 20]], np.int32)}], opset=13)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2, 3), (0.6, 0.7)])
def test_resize_at_opset_10(engine, mode, scales):
    assert_agrees(engine, "Resize", IMAGES, {"scales": f32(1, 1, *scales)}, opset=10, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "transform", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize_in_each_coordinate_system(engine, mode, transform):
    options = {"opset": 19, "mode": mode, "coordinate_transformation_mode": transform}
    assert_agrees(engine, "Resize", IMAGES, {"roi": None, "scales": f32(1, 1, 1.75, 0.7)}, **options)
    sized = [feed | {"roi": None, "scales": None, "sizes": i64(*size)} for feed in IMAGES for size in ((9, 3), (4, 16))]
    assert_agrees(engine, "Resize", sized, axes=[2, 3], shapes={"sizes": [2]}, **options)


@pytest.mark.parametrize("nearest_mode", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transform", ["tf_half_pixel_for_nn", "asymmetric"])
def test_resize_at_opset_11_takes_empty_inputs_for_absent(engine, nearest_mode, transform):
    options = {"opset": 11, "nearest_mode": nearest_mode, "coordinate_transformation_mode": transform}
    assert_agrees(engine, "Resize", IMAGES, {"roi": f32(), "scales": f32(1, 1, 2, 0.75)}, **options)
    assert_agrees(engine, "Resize", IMAGES[:1], {"roi": f32(), "scales": f32(), "sizes": i64(2, 3, 14, 4)}, **options)


@pytest.mark.parametrize(("mode", "exclude_outside"), [("linear", 0), ("cubic", 0), ("cubic", 1)])
def test_resize_with_antialiasing(engine, mode, exclude_outside):
    stored = {"roi": None, "scales": None, "sizes": i64(3, 4)}
    options = {"mode": mode, "exclude_outside": exclude_outside}
    assert_agrees(engine, "Resize", IMAGES, stored, antialias=1, axes=[2, 3], **options)


def test_resize_crops_to_a_region_that_changes(engine):
    regions = f32(0, 0, 0.1, 0.2, 1, 1, 0.9, 1.4), f32(0, 0, 0.8, -0.3, 1, 1, 0.3, 0.5)
    options = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    feeds = [IMAGES[0] | {"roi": roi} for roi in regions]
    assert_agrees(engine, "Resize", feeds, {"scales": None, "sizes": i64(2, 3, 4, 6)}, **options)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_by_amounts_that_change(engine, mode):
    feeds = [feed | {"pads": i64(*pads)} for feed in IMAGES for pads in ((1, 2, 3, 0), (0, 0, 0, 0), (-1, 2, 2, -1))]
    assert_agrees(engine, "Pad", feeds, {"value": None, "axes": i64(-1, 2)}, opset=19, mode=mode)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "align_corners"), [*itertools.product(["bilinear", "nearest"], [0, 1]), ("bicubic", 0)]
)
def test_grid_sample_at_opset_16(engine, mode, padding_mode, align_corners):
    feeds = [feed | {"grid": floats(len(feed["x"]), 4, 5, 2, scale=1.5)} for feed in IMAGES]
    assert_agrees(
        engine, "GridSample", feeds, opset=16, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )


@pytest.mark.parametrize(
    ("opset", "mode", "ratio"), [(10, "avg", 0), (16, "avg", 0), (16, "avg", 2), (16, "max", 1), (16, "max", 0)]
)
def test_roi_align(engine, opset, mode, ratio):
    rois = f32([0, 0, 19, 13], [3.3, 2.1, 3.9, 2.4], [-8, -6, 9, 40], [5, 5, 5, 5])
    feeds = [IMAGES[0] | {"rois": rois[:count], "batches": i64(1, 0, 1, 0)[:count]} for count in (4, 1, 0)]
    options = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    assert_agrees(engine, "RoiAlign", feeds, opset=opset, **options)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("least", [None, f32(0.5)])
def test_non_max_suppression(engine, centred, least):
    feeds = [{"boxes": abs(floats(2, n, 4)), "scores": floats(2, 3, n).round(1)} for n in (60, 1, 0)]
    stored = {"most": i64(7), "overlap": f32(0.2), "least": least}
    assert_agrees(engine, "NonMaxSuppression", feeds, stored, opset=10, center_point_box=centred)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,kl,jk", [(2, 3), (4, 5), (3, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("iji,jk->ki", [(3, 2, 3), (2, 4)]),
        ("ab, cd -> da", [(2, 3), (4, 5)]),
        ("i,i,i->", [(7,), (7,), (7,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(engine, equation, shapes):
    grown = [[extent + (extent > 1) for extent in shape] for shape in shapes]
    feeds = [{f"x{i}": floats(*shape) for i, shape in enumerate(listed)} for listed in (shapes, grown)]
    assert_agrees(engine, "Einsum", feeds, equation=equation)


@pytest.mark.parametrize(("opset", "reduction"), [(9, None), (11, None), (16, "add"), (16, "mul"), (18, "max")])
def test_scatter_along_an_axis(engine, opset, reduction):
    indices = np.array([[0, 2], [3, 0 if reduction else 1], [1, -3]], np.int32)
    feeds = [{"x": floats(rows, 5), "indices": indices[:rows], "updates": floats(rows, 2)} for rows in (3, 2)]
    op_type = "Scatter" if opset == 9 else "ScatterElements"
    assert_agrees(engine, op_type, feeds, opset=opset, axis=1, reduction=reduction)


@pytest.mark.parametrize(("inverse", "onesided", "parts"), [(0, 0, 1), (0, 1, 1), (0, 0, 2), (1, 0, 2)])
def test_dft_at_opset_17_cuts_or_pads_to_its_length(engine, inverse, onesided, parts):
    feeds = [{"x": floats(2, n, 3, parts), "length": np.array(length)} for n, length in ((8, 8), (5, 8), (8, 4))]
    assert_agrees(engine, "DFT", feeds, opset=17, inverse=inverse, onesided=onesided)


TEXT = words("The cat", "", " a  b ", "THE", "a,,b")
GRAMS = {"ngram_counts": [0, 2], "ngram_indexes": [3, 0, 1, 2], "min_gram_length": 1, "max_gram_length": 2}
TOKENS = [{"x": rng.integers(1, 4, (rows, 9))} for rows in (3, 1)]

# fmt: off
OTHERS = [
    ("PRelu", IMAGES[:1], {"slope": floats(3, 1, 1)}, {"opset": 7}),
    ("Mean", IMAGES[:1], {"b": floats(10), "c": floats(7, 1)}, {"opset": 8}),
    ("Upsample", IMAGES, {"scales": f32(1, 1, 3, 2)}, {"opset": 9}),
    ("DepthToSpace", each((2, 8, 3, 2), (1, 4, 1, 5)), {}, {"opset": 7, "blocksize": 2}),
    ("SpaceToDepth", each((2, 3, 4, 6), (1, 1, 2, 2)), {}, {"opset": 7, "blocksize": 2}),
    ("TopK", [{"x": floats(3, n).round(), "k": i64(k)} for n, k in ((9, 4), (3, 3))], {}, {"opset": 10, "outputs": 2}),
    ("OneHot", [{"x": i64([0, -1], [7, 2]), "depth": i64(n)} for n in (3, 8)], {"on": i64(4, 9)}, {"axis": 1}),
    ("EyeLike", each((3, 5), (4, 2)), {}, {"opset": 9, "k": -1, "dtype": TensorProto.INT32}),
    ("Det", each((2, 2, 2), (1, 1, 1)), {}, {"opset": 11}),
    ("CumSum", IMAGES, {"axis": np.array(-1)}, {"opset": 11, "exclusive": 1, "reverse": 1}),
    ("Compress", [feed | {"keep": np.array([False, True])} for feed in IMAGES], {}, {"opset": 9, "axis": 1}),
    ("Unique", [{"x": rng.integers(0, 2, (2, n))} for n in (9, 1)], {}, {"outputs": 4, "axis": 1, "sorted": 0}),
    ("Unique", [{"x": words("b", "a", "b", "")}], {}, {"outputs": 4}),
    ("ReverseSequence", [{"x": floats(n, 3, 2), "lengths": i64(n, 0, 2)} for n in (4, 2)], {}, {"opset": 10}),
    ("ScatterND", [{"x": floats(n, 3), "at": i64([-1], [0]), "new": floats(2, 3)} for n in (4, 2)], {}, {"opset": 11}),
    ("ScatterND", [{"x": words("a", "b"), "at": i64([1]), "updates": words("c")}], {}, {}),
    ("TensorScatter", [{"x": floats(2, 3, 5, 4), "new": floats(2, 3, n, 4), "at": i64(4, n)} for n in (1, 3)], {},
     {"opset": 24, "mode": "circular"}),
    ("Col2Im", [{"x": floats(n, 12, 4 * n), "image": i64(2 * n + 1, 7)} for n in (1, 2)], {"block": i64(2, 3)},
     {"strides": [2, 1], "dilations": [1, 2], "pads": [0, 1, 0, 0]}),
    ("AffineGrid", [{"x": floats(n, 2, 3), "size": i64(n, 1, n + 1, 4)} for n in (1, 3)], {}, {"opset": 20}),
    *((f"{name}Window", [{"size": np.array(n)} for n in (8, 5)], {}, {"opset": 17, "periodic": 0})
      for name in ("Hann", "Hamming", "Blackman")),
    ("CenterCropPad", IMAGES, {"shape": i64(9, 8)}, {"axes": [2, 3]}),
    *((name, [{"x": floats(n, 4, 3), "labels": rng.integers(-1, 4, (n, 3))} for n in (5, 2)],
       {"weights": f32(1, 2, 3, 4)}, {"opset": 12, "ignore_index": -1})
      for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")),
    ("STFT", [{"x": floats(2, n, 1)} for n in (30, 8)], {"step": np.array(3), "window": floats(8)}, {}),
    ("MelWeightMatrix", [{"bands": np.array(80), "length": np.array(400), "rate": np.array(16000)}],
     {"lower": np.array(20, np.float32), "upper": np.array(8000, np.float32)}, {}),
    ("Cast", [{"x": f32(1, -0.25, 1234.5, np.nan, -np.inf)}], {}, {"opset": 9, "to": TensorProto.STRING}),
    ("Cast", [{"x": i64(0, -(2**63))}], {}, {"opset": 9, "to": TensorProto.STRING}),
    ("Cast", [{"x": words("1e-5", "+INF", "-inf", "nan", "3.14")}], {}, {"opset": 9, "to": TensorProto.FLOAT}),
    ("Cast", [{"x": words("9007199254740993", "-7", "100.5")}], {}, {"opset": 9, "to": TensorProto.INT64}),
    ("StringSplit", [{"x": TEXT}], {}, {"opset": 20, "outputs": 2, "delimiter": ","}),
    ("StringSplit", [{"x": TEXT}], {}, {"opset": 20, "outputs": 2, "maxsplit": 1}),
    ("RegexFullMatch", [{"x": TEXT}], {}, {"opset": 20, "pattern": r"\p{Lu}[[:alpha:] ]+"}),
    *(("TfIdfVectorizer", TOKENS, {}, {"opset": 9, "mode": mode, "max_skip_count": 2, "pool_int64s": [1, 2, 1, 2, 3, 3],
                                       "weights": [0.5, 2.0, 3.0, 4.0], **GRAMS, "ngram_indexes": [0, 1, 2, 3]})
      for mode in ("IDF", "TFIDF")),
    ("TfIdfVectorizer", [{"x": words(*"abcabb")}], {},
     {"mode": "TF", "max_skip_count": 1, "pool_strings": list("ababbb"), **GRAMS}),
]
# fmt: on


@pytest.mark.parametrize(("op_type", "feeds", "stored", "options"), OTHERS, ids=[case[0] for case in OTHERS])
def test_other_operators(engine, op_type, feeds, stored, options):
    assert_agrees(engine, op_type, feeds, stored, **options)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Resize", {"roi": None, "scales": f32(1, 1, 2, 2)}, {"mode": "linear"}),
        ("Resize", {"roi": None, "scales": None, "sizes": i64(2, 3, 3, 3)}, {"mode": "cubic", "antialias": 1}),
        ("Pad", {"pads": i64(0, 0, 1, 1, 0, 0, 1, 1)}, {"mode": "reflect"}),
        ("GridSample", {"grid": floats(2, 3, 3, 2)}, {}),
        ("Einsum", {"b": floats(10, 3)}, {"equation": "bchw,wc->bh"}),
    ],
)
def test_regular_operators_are_compiled(op_type, inputs, options):
    constants = [name for name, x in inputs.items() if x is not None]
    model, feed = one_node(op_type, IMAGES[0] | inputs, constants=constants, **options)
    assert "not compiled" not in str(nputwin.InferenceSession(model).explain(feed))
