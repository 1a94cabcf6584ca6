"""Tensor operators where ONNX Runtime is no oracle: accuracy, open results, random draws and refusals."""

import io

import ml_dtypes
import numpy as np
import PIL.Image
import pytest
import scipy.stats
from onnx import TensorProto

import nputwin
from nputwin import InvalidInput, InvalidModel
from tests.support import assert_same_bits, one_node, refusal, run_node, special_values


def ones(*shape):
    return np.ones(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


FORMULAS = {
    **{name: getattr(np, name.lower()) for name in ("Expm1", "Log1p", "Tan", "Sinh", "Cosh")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op_type", FORMULAS)
def test_elementary_functions_are_within_five_ulps_at_every_magnitude(engine, op_type, dtype):
    info, steps = np.finfo(dtype), np.linspace(0, 1, 20_000)
    sizes = np.exp2(steps * (info.maxexp - 1 - info.minexp) + info.minexp)
    near_overflow = np.log(info.max) + steps - 0.5
    sizes = np.concatenate([sizes, steps * 4, 1 + np.exp2(-50 * steps), 1 - np.exp2(-50 * steps), near_overflow])
    x = np.concatenate([sizes.astype(dtype), -sizes.astype(dtype), special_values(dtype)])
    (actual,) = run_node(op_type, {"x": x}, engine, opset=29)
    with np.errstate(all="ignore"):
        exact = FORMULAS[op_type](x.astype(np.longdouble))
        expected = exact.astype(dtype)
        is_plain = np.isfinite(expected) & (x != 0)
        errors = abs(actual - exact) / np.spacing(np.minimum(abs(expected), info.max / 2))
    assert_same_bits(actual[~is_plain & (op_type != "Acos")], expected[~is_plain & (op_type != "Acos")])
    assert errors[is_plain].max() <= 5


def test_log_sum_exp_neither_overflows_nor_loses_infinities(engine):
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1]], np.float32)
    (actual,) = run_node("ReduceLogSumExp", {"x": x}, engine, opset=13, axes=[1], keepdims=0)
    np.testing.assert_allclose(actual, [1000 + np.log(2), -np.inf, np.inf, np.nan], rtol=2**-23)


def test_a_zero_remainder_has_the_sign_of_the_divisor(engine):
    a, b = np.array([[0, -0.0, 4, -4], [-2, 2, -2, 2]], np.float32)
    assert_same_bits(run_node("Mod", {"a": a, "b": b}, engine, opset=28)[0], np.mod(a, b))


@pytest.mark.parametrize(("opset", "expected"), [(19, np.nan), (24, 240)])
def test_infinity_saturates_to_a_fnuz_format_only_from_opset_24(engine, opset, expected):
    x = np.array([np.inf, 1e9], np.float32)
    (actual,) = run_node("Cast", {"x": x}, engine, opset=opset, to=TensorProto.FLOAT8E4M3FNUZ)
    np.testing.assert_array_equal(actual.astype(float), [expected, 240])


def test_one_hot_counts_from_the_end_only_from_opset_11(engine):
    inputs = {"x": ints(-1), "depth": ints(2), "values": ints(0, 1)}
    assert [run_node("OneHot", inputs, engine, opset=opset)[0].tolist() for opset in (9, 11)] == [[[0, 0]], [[0, 1]]]


def test_bit_cast_keeps_the_bits_of_narrow_types(engine):
    x = np.arange(-8, 8).astype(ml_dtypes.int4)
    (actual,) = run_node("BitCast", {"x": x}, engine, opset=26, to=TensorProto.UINT4)
    assert actual.astype(int).tolist() == [*range(8, 16), *range(8)]


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_longer_than_the_axis_goes_on_repeating(engine, mode):
    x = np.arange(3.0)[None]
    (actual,) = run_node("Pad", {"x": x, "pads": ints(2, 7, 1, 5)}, engine, opset=19, mode=mode)
    np.testing.assert_array_equal(actual, np.pad(x, [(2, 1), (7, 5)], mode))


def test_strings_are_filled_with_the_empty_string(engine):
    x = np.array([["a", "b"], ["c", "d"]], object)
    assert run_node("Trilu", {"x": x}, engine)[0].tolist() == [["a", "b"], ["", "d"]]
    assert run_node("Pad", {"x": x[0], "pads": ints(1, 0)}, engine)[0].tolist() == ["", "a", "b"]


def test_floats_survive_a_cast_to_strings_and_back(engine):
    x = special_values(np.float32)
    (text,) = run_node("Cast", {"x": x}, engine, to=TensorProto.STRING)
    assert_same_bits(run_node("Cast", {"x": text}, engine, to=TensorProto.FLOAT)[0], x)


def test_resized_integers_round_and_saturate(engine):
    x = np.array([0, 0, 255, 255, 3, 0], np.uint8)
    inputs = {"roi": None, "scales": np.array([2], np.float32)}
    actual, exact = (run_node("Resize", {"x": each} | inputs, engine, mode="cubic")[0] for each in (x, x.astype(float)))
    assert exact.min() < 0 and exact.max() > 255
    assert_same_bits(actual, np.rint(exact).clip(0, 255).astype(np.uint8))


def test_a_grid_far_outside_samples_zeros(engine):
    grid = np.array([np.inf, 0, -1e30, 0, 0, 0], np.float32).reshape(1, 1, 3, 2)
    assert run_node("GridSample", {"x": ones(1, 1, 2, 2), "grid": grid}, engine)[0].ravel().tolist() == [0, 0, 1]


def test_scatter_nd_with_empty_tuples_addresses_the_whole_tensor(engine):
    inputs = {"x": ints(1, 2), "indices": np.zeros((2, 0), np.int64), "updates": ints([10, 20], [30, 40])}
    assert run_node("ScatterND", inputs, engine, opset=29, reduction="add")[0].tolist() == [41, 62]


def test_a_truncated_image_decodes_as_empty(engine):
    pixels, file = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8), io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "PNG")
    stream = np.frombuffer(file.getvalue(), np.uint8)
    whole, cut = (run_node("ImageDecoder", {"x": x}, engine, opset=20)[0] for x in (stream, stream[:500]))
    assert_same_bits(whole, pixels)
    assert cut.shape == (0, 0, 3)


DRAWS = 20_000


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "law"),
    [
        ("RandomNormal", {}, {"shape": [DRAWS], "mean": 3.0, "scale": 2.0}, scipy.stats.norm(3, 2)),
        ("RandomNormalLike", {"x": np.zeros(DRAWS, np.int8)}, {"dtype": 1}, scipy.stats.norm()),
        ("RandomUniform", {}, {"shape": [DRAWS], "low": -1.0, "high": 4.0}, scipy.stats.uniform(-1, 5)),
        ("RandomUniformLike", {"x": ones(DRAWS)}, {}, scipy.stats.uniform()),
        ("Bernoulli", {"x": ones(DRAWS) / 5}, {}, scipy.stats.bernoulli(0.2)),
        ("Multinomial", {"x": np.log([[1.0, 2, 1]]) + 900}, {"sample_size": DRAWS}, scipy.stats.binom(2, 0.5)),
    ],
)
def test_seeded_draws_follow_their_law_and_repeat_only_in_a_new_session(engine, op_type, inputs, attributes, law):
    model, feed = one_node(op_type, inputs, seed=1.0, **attributes)
    session, another = (nputwin.InferenceSession(model, engine=engine) for _ in range(2))
    (first,), (second,), (again,) = session.run(None, feed), session.run(None, feed), another.run(None, feed)
    assert first.dtype == (np.int32 if op_type == "Multinomial" else np.float32)
    points = np.linspace(-2, 6, 33)
    assert abs((first.reshape(DRAWS, 1) <= points).mean(0) - law.cdf(points)).max() < 2 / DRAWS**0.5  # Kolmogorov
    assert_same_bits(again, first)
    assert (first != second).any()


def test_a_uniform_draw_never_rounds_up_to_its_limit(engine):
    (draws,) = run_node("RandomUniform", {}, engine, shape=[10 * DRAWS], dtype=TensorProto.FLOAT16)
    assert 0.99 < draws.max() < 1


IMAGE, SCALES = ones(1, 3, 4, 4), np.array([1, 1, 2, 2], np.float32)
REGIONS = {"x": IMAGE, "rois": ones(1, 4), "batches": ints(0)}

# fmt: off
REFUSALS = [
    ("Resize", {"x": IMAGE, "roi": None, "scales": SCALES}, {"mode": "area"}, InvalidModel, "mode must be", "'area'"),
    ("Resize", {"x": IMAGE, "roi": None, "scales": SCALES}, {"coordinate_transformation_mode": "centre"},
     InvalidModel, "coordinate_transformation_mode must be", "'centre'"),
    ("Resize", {"x": IMAGE, "roi": None, "scales": SCALES, "sizes": ints(1, 3, 8, 8)}, {}, InvalidInput, "exactly one"),
    ("Resize", {"x": IMAGE, "roi": None, "scales": -SCALES}, {}, InvalidInput, "positive", "-2.0"),
    ("Resize", {"x": ones(0), "roi": None, "scales": None, "sizes": ints(2)}, {}, InvalidInput, "empty axis"),
    ("Upsample", {"x": IMAGE}, {"opset": 7, "scales": [1.0, 1.0, 0.5, 1.0]}, InvalidModel, "at least 1"),
    ("Pad", {"x": IMAGE, "pads": ints(1, 1)}, {}, InvalidInput, "two entries", "float32[1, 3, 4, 4]"),
    ("Pad", {"x": ones(0), "pads": ints(1, 1)}, {"mode": "edge"}, InvalidInput, "empty axis"),
    ("Pad", {"x": ones(2), "pads": ints(-3, 0)}, {}, InvalidInput, "cuts more"),
    ("Pad", {"x": ones(2)}, {"opset": 7, "pads": [1, 1], "mode": "wrap"}, InvalidModel, "'wrap'"),
    ("PRelu", {"x": ones(1), "slope": ones(3)}, {}, InvalidInput, "slope must broadcast"),
    ("TopK", {"x": ones(3), "k": ints(4)}, {"outputs": 2}, InvalidInput, "k must be", "float32[3]"),
    ("Einsum", {"x": ones(2)}, {"equation": "i->j"}, InvalidModel, "output's labels"),
    ("Einsum", {"x": ones(2)}, {"equation": "..i"}, InvalidModel, "ellipsis"),
    ("Einsum", {"x": ones(2)}, {"equation": "ij"}, InvalidModel, "every axis"),
    ("Einsum", {"x": ones(2), "y": ones(3)}, {"equation": "i,i"}, InvalidInput, "float32[2]", "float32[3]"),
    ("ScatterElements", {"x": ones(2), "at": ints(2), "new": ones(1)}, {}, InvalidInput, "index 2", "extent 2"),
    ("ScatterND", {"x": ones(2), "at": ints([0]), "new": ones(2)}, {}, InvalidInput, "updates must"),
    ("ScatterND", {"x": ones(2), "at": ints([0]), "new": ones(1)}, {"reduction": "mean"}, nputwin.Error, "'mean'"),
    ("TensorScatter", {"x": ones(1, 3, 2), "new": ones(1, 2, 2), "at": ints(2)}, {"opset": 24},
     InvalidInput, "index 3"),
    ("ReverseSequence", {"x": ones(2, 1), "lengths": ints(3)}, {}, InvalidInput, "time axis", "found 3"),
    ("Compress", {"x": ones(1), "keep": np.array([False, True])}, {}, InvalidInput, "past the 1"),
    ("DepthToSpace", {"x": IMAGE}, {"blocksize": 2}, InvalidInput, "divide the channels"),
    ("Col2Im", {"x": ones(1, 4, 5), "image": ints(3, 3), "block": ints(2, 2)}, {}, InvalidInput, "blocks]"),
    ("GridSample", {"x": IMAGE, "grid": ones(1, 2, 2, 3)}, {}, InvalidInput, "coordinate for each"),
    ("RoiAlign", REGIONS | {"batches": ints(1)}, {}, InvalidInput, "batch index", "found 1"),
    ("RoiAlign", REGIONS | {"rois": ones(1, 4) * np.nan}, {}, InvalidInput, "finite"),
    ("RoiAlign", REGIONS | {"rois": np.array([[0, 0, 1e9, 1e9]], np.float32)}, {"mode": "max"},
     nputwin.LimitExceeded, "samples"),
    ("RoiAlign", REGIONS, {"sampling_ratio": 10**6}, nputwin.LimitExceeded, "samples"),
    ("NonMaxSuppression", {"boxes": ones(1, 2, 4), "scores": ones(1, 1, 3)}, {}, InvalidInput, "[1, 1, 3]"),
    ("Det", {"x": ones(2, 3)}, {}, InvalidInput, "square"),
    ("DFT", {"x": ones(1, 4, 2)}, {"onesided": 1}, InvalidInput, "real signal"),
    ("STFT", {"x": ones(1, 4, 1), "step": np.array(1), "window": ones(5)}, {}, InvalidInput, "fit in the signal"),
    ("BitCast", {"x": ones(1)}, {"opset": 26, "to": TensorProto.INT8}, InvalidModel, "as wide as"),
    ("Cast", {"x": np.array(["one"], object)}, {"to": TensorProto.FLOAT}, InvalidInput, "'one'"),
    ("Cast", {"x": np.array(["300"], object)}, {"to": TensorProto.UINT8}, InvalidInput, "'300'", "uint8"),
    ("RegexFullMatch", {"x": np.array(["a"], object)}, {"opset": 20, "pattern": "(?=a)"}, InvalidModel, "RE2"),
    ("RandomNormalLike", {"x": ints(1)}, {}, InvalidInput, "dtype must be", "int64"),
    ("RandomUniform", {}, {"shape": [2**22, 2**22]}, nputwin.LimitExceeded, "memory"),
    ("Bernoulli", {"x": ones(1) * 2}, {}, InvalidInput, "[0, 1]"),
]
# fmt: on


@pytest.mark.parametrize("case", REFUSALS, ids=[case[0] for case in REFUSALS])
def test_a_broken_rule_is_named_with_its_node(engine, case):
    op_type, inputs, options, kind, *fragments = case
    with refusal(kind, "'n'", *fragments):
        run_node(op_type, inputs, engine, **options)
