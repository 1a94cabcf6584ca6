"""DequantSwigluQuant against a PyTorch composition of CANN's formulas, cast by ml_dtypes and en-dtypes."""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
import torch

import nputwin
from tests.support import assert_same_bits, one_node, refusal, run_node

INPUTS = ("x", "weight_scale", "activation_scale", "bias", "quant_scale", "quant_offset", "group_index")
FORMATS = {
    2: (np.int8, 127),
    34: (en_dtypes.hifloat8, 32768),
    35: (ml_dtypes.float8_e5m2, 57344),
    36: (ml_dtypes.float8_e4m3fn, 448),
    40: (ml_dtypes.float4_e2m1fn, 6),
    41: (en_dtypes.float4_e1m2, 1.75),
}
random = np.random.default_rng(0)
X = random.integers(-300, 300, (11, 44), np.int32)


def uniform(*shape, low=0.05, high=0.15):
    return random.uniform(low, high, shape).astype(np.float32)


WEIGHTS, ROWS = uniform(44), uniform(11, 1)


def split(arguments):
    return {name: arguments.get(name) for name in INPUTS}, {k: v for k, v in arguments.items() if k not in INPUTS}


def run(engine="compiled", **arguments):
    inputs, attributes = split(arguments)
    return run_node("DequantSwigluQuant", inputs, engine, outputs=2, domain="npu", **attributes)


def golden(x, weight_scale=None, activation_scale=None, bias=None, quant_scale=None, quant_offset=None, **options):
    """The values before the last cast, and the scale, in float64."""
    t = lambda array: torch.from_numpy(array.astype(np.float64))  # noqa: E731
    d, is_integer_bias = t(x), bias is not None and bias.dtype == np.int32
    d = d + t(bias) if is_integer_bias else d
    d = d if weight_scale is None else d * t(weight_scale)
    d = d if activation_scale is None else d * t(activation_scale).reshape(*x.shape[:-1], 1)
    d = d if bias is None or is_integer_bias else d + t(bias)
    axis, mode, limit = options.get("activate_dim", -1), options.get("swiglu_mode", 0), options.get("clamp_limit", 7)
    a, b = d.chunk(2, axis)[:: 1 if options.get("activate_left") else -1]
    if mode == 1:
        a, b = (d.index_select(axis, torch.arange(start, d.shape[axis], 2)) for start in (0, 1))
    if mode in (1, 2):
        a = a.clamp(max=limit)
        s = (
            a
            * torch.sigmoid(options.get("glu_alpha", 1.702) * a)
            * (b.clamp(-limit, limit) + options.get("glu_bias", 1))
        )
    else:
        s = torch.nn.functional.silu(a)
        s = s * b if mode == 0 else s.clamp(max=limit) * b.clamp(-limit, limit)
    if options.get("quant_mode") == "dynamic":
        s = s if quant_scale is None else s * t(quant_scale)
        scale = s.abs().amax(-1) / FORMATS[options.get("dst_type", 2)][1]
        return (s / scale[..., None]).numpy(), scale.numpy()
    s = (s if quant_scale is None else s / t(quant_scale)) + (0 if quant_offset is None else t(quant_offset))
    return s.numpy(), np.zeros(s.shape[:-1])


def assert_quantises(results, exact, exact_scale, dst_type=2):
    """Each code is that of some value within float32's error of the exact one."""
    (y, scale), (dtype, largest) = results, FORMATS[dst_type]

    def cast(values):
        if dst_type == 2:
            return np.clip(np.rint(values), -128, 127)
        values = values.astype(ml_dtypes.bfloat16) if dst_type >= 40 else values
        return np.clip(values.astype(np.float32), -largest, largest).astype(dtype).astype(np.float32)

    assert y.dtype == (np.uint8 if dst_type in (34, 41) else dtype) and y.shape == exact.shape
    values, slack = y.view(dtype).astype(np.float32), 1e-5 * abs(exact) + 1e-6 * (dst_type == 2)
    assert ((cast(exact - slack) <= values) & (values <= cast(exact + slack))).all()
    assert len(np.unique(values)) > 4 and scale.dtype == np.float32
    np.testing.assert_allclose(scale, exact_scale, rtol=1e-5, strict=False)
    assert scale.shape == y.shape[:-1]


def check(engine, **arguments):
    assert_quantises(run(engine, **arguments), *golden(**arguments), arguments.get("dst_type", 2))


@pytest.mark.parametrize("quant_mode", ["static", "dynamic"])
@pytest.mark.parametrize("dst_type", FORMATS)
def test_all_six_formats_run(dst_type, quant_mode, engine):
    check(engine, x=X, weight_scale=WEIGHTS, activation_scale=ROWS, quant_mode=quant_mode, dst_type=dst_type)


@pytest.mark.parametrize("activate_left", [0, 1])
@pytest.mark.parametrize("swiglu_mode", range(4))
def test_each_swiglu_mode_takes_its_own_halves(swiglu_mode, activate_left, engine):
    options = {"clamp_limit": 2.5, "glu_alpha": 1.25, "glu_bias": 0.5, "quant_mode": "dynamic"}
    check(engine, x=(X / 50).astype(np.float16), swiglu_mode=swiglu_mode, activate_left=activate_left, **options)


@pytest.mark.parametrize("bias_dtype", [np.int32, np.float32, np.float16, ml_dtypes.bfloat16])
def test_an_integer_bias_comes_first_and_a_float_bias_last(bias_dtype, engine):
    bias = (uniform(44, low=-3, high=3) * (30 if bias_dtype == np.int32 else 1)).astype(bias_dtype)
    inputs = {"x": X, "weight_scale": WEIGHTS, "activation_scale": ROWS[:, 0], "bias": bias}
    check(engine, **inputs, quant_scale=uniform(22).astype(np.float16), quant_mode="dynamic")


@pytest.mark.parametrize("shape", [(1,), (1, 22)])
def test_static_quantisation_divides_and_then_adds_the_offset(shape, engine):
    check(engine, x=(X / 50).astype(ml_dtypes.bfloat16), quant_scale=uniform(*shape), quant_offset=uniform(*shape) * 70)


@pytest.mark.parametrize("activate_dim", [0, 1, -2, 2])
@pytest.mark.parametrize("quant_mode", ["static", "dynamic"])
def test_any_even_axis_can_be_activated(activate_dim, quant_mode, engine):
    x = random.integers(-60, 60, (4, 6, 44), np.int32)
    check(engine, x=x, weight_scale=WEIGHTS, activate_dim=activate_dim, quant_mode=quant_mode)


@pytest.mark.parametrize("group_index", [[4, 0, 5], [[2, 3], [0, 6]]])
@pytest.mark.parametrize("quant_mode", ["static", "dynamic"])
def test_groups_take_consecutive_rows_and_the_rest_are_zero(group_index, quant_mode, engine):
    pairs = np.array(group_index if np.ndim(group_index) == 2 else list(enumerate(group_index)))
    ids = np.repeat(*pairs.T)
    tables = {"weight_scale": uniform(3, 44), "bias": X[:3], "quant_scale": uniform(3, 22)}
    if quant_mode == "static" and np.ndim(group_index) == 1:
        tables |= {"quant_scale": uniform(3), "quant_offset": uniform(3) * 50}
    y, scale = run(
        engine, x=X, activation_scale=ROWS, group_index=np.array(group_index), quant_mode=quant_mode, **tables
    )
    per_row = {name: table[ids].reshape(9, -1) for name, table in tables.items()}
    assert_quantises((y[:9], scale[:9]), *golden(X[:9], activation_scale=ROWS[:9], quant_mode=quant_mode, **per_row))
    assert not y[9:].any() and not scale[9:].any()


@pytest.mark.parametrize(
    ("group_index", "fragments"),
    [([4, -1, 5], ["count", "-1"]), ([4, 4, 5], ["add up", "13"]), ([[3, 5], [0, 1]], ["index 3", "extent 3"])],
)
def test_bad_groups_are_refused(group_index, fragments, engine):
    with refusal(nputwin.InvalidInput, "node 'n'", *fragments):
        run(engine, x=X, weight_scale=uniform(3, 44), group_index=np.array(group_index))


@pytest.mark.parametrize(
    ("round_mode", "expected"),
    [
        ("rint", [2, -2, 3, 6]),
        ("round", [3, -3, 3, 6]),
        ("floor", [2, -3, 2, 6]),
        ("ceil", [3, -2, 3, 6]),
        ("trunc", [2, -2, 2, 6]),
    ],
)
def test_fp4_rounds_by_its_mode_after_bfloat16(round_mode, expected, engine):
    offsets = np.array([[2.501, -2.5, 2.75, 100]], np.float32)  # the first is a tie only in bfloat16
    zeros, ones = np.zeros((1, 8), np.float16), np.ones((1, 4), np.float32)
    y, _ = run(engine, x=zeros, quant_scale=ones, quant_offset=offsets, dst_type=40, round_mode=round_mode)
    assert y.astype(float).tolist() == [expected]


def test_a_row_of_zeros_has_zero_codes_and_scale(engine):
    y, scale = run(engine, x=np.zeros((2, 8), np.float16), quant_mode="dynamic")
    assert not y.any() and scale.tolist() == [0, 0]


def test_an_empty_constant_is_an_absent_input():
    absent = np.zeros(0, np.float32)
    inputs = {"x": X, "weight_scale": WEIGHTS, "a": absent, "b": absent, "c": absent, "d": absent, "e": absent}
    (y,) = run_node("NPUDequantSwigluQuant", inputs, domain="npu", constants=list("abcde"))
    assert_same_bits(y, run(x=X, weight_scale=WEIGHTS)[0])


def inferred(shape, **attributes):
    x = {"x": np.zeros((), np.float16)}
    model, _ = one_node("DequantSwigluQuant", x, 2, "npu", shapes={"x": shape}, **attributes)
    return [(output.type, output.shape) for output in nputwin.InferenceSession(model).get_outputs()]


@pytest.mark.parametrize(
    ("shape", "attributes", "y_type", "y_shape", "scale_shape"),
    [
        (None, {}, "int8", None, None),
        (None, {"activate_dim": 5, "dst_type": 34}, "hifloat8", None, None),
        ([None, None], {"dst_type": 35}, "float8e5m2", [None, None], [None]),
        (["b", 6, 64], {"dst_type": 36}, "float8e4m3fn", ["b", 6, 32], ["b", 6]),
        ([None, 6, 64], {"activate_dim": -2, "dst_type": 40}, "float4e2m1", [None, 3, 64], [None, 3]),
        ([4, 64], {"dst_type": 41}, "float4_e1m2", [4, 32], [4]),
    ],
)
def test_unknown_ranks_and_extents_pass_through(shape, attributes, y_type, y_shape, scale_shape):
    assert inferred(shape, **attributes) == [(f"tensor({y_type})", y_shape), ("tensor(float)", scale_shape)]


@pytest.mark.parametrize(
    ("shape", "attributes", "fragments"),
    [
        ([4, 8], {"activate_dim": 2}, ["activate_dim", "[-2, 1]"]),
        ([4, 8], {"activate_dim": -3}, ["activate_dim", "-3"]),
        ([4, 7], {}, ["even", "float16[4, 7]"]),
        ([4, 6], {"dst_type": 40}, ["FP4", "even"]),
        ([4, 8], {"dst_type": 3}, ["dst_type", "2, 34, 35, 36, 40 or 41"]),
        (None, {"dst_type": 3}, ["dst_type", "2, 34, 35, 36, 40 or 41"]),
        ([4, 8], {"dst_type": 34, "round_mode": "rint"}, ["round_mode", "'round'"]),
        ([4, 8], {"quant_mode": 1}, ["quant_mode", "str"]),
        ([4, 8], {"swiglu_mode": 1, "clamp_limit": 0.0}, ["clamp_limit"]),
        ([4, 8], {"activate_right": 1}, ["no attribute 'activate_right'"]),
    ],
)
def test_a_wrong_attribute_or_extent_is_refused_at_load(shape, attributes, fragments):
    with refusal(nputwin.InvalidModel, "node 'n' (npu::DequantSwigluQuant)", *fragments):
        inferred(shape, **attributes)


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ({"x": X}, "needs weight_scale"),
        ({"x": X.astype(np.float32)}, "x must be int32, float16 or bfloat16"),
        ({"x": X.astype(np.float16), "weight_scale": WEIGHTS}, "only for an int32 x"),
        ({"x": X, "weight_scale": WEIGHTS[:22]}, "weight_scale must have the shape"),
        ({"x": X, "weight_scale": uniform(2, 44)}, "weight_scale must have the shape"),
        ({"x": X, "weight_scale": WEIGHTS, "activation_scale": WEIGHTS}, "activation_scale must have"),
        ({"x": X, "weight_scale": WEIGHTS, "quant_offset": uniform(1), "quant_mode": "dynamic"}, "only for static"),
    ],
)
def test_a_wrong_operand_is_refused(arguments, fragment):
    with refusal(nputwin.Error, "node 'n'", fragment):
        run(**arguments)


def test_the_function_takes_torch_npus_codes_and_packs_fp4():
    y, scale = nputwin.npu.npu_dequant_swiglu_quant(X, weight_scale=WEIGHTS, quant_mode=1, dst_type=296, round_mode=2)
    codes, expected_scale = run(x=X, weight_scale=WEIGHTS, quant_mode="dynamic", dst_type=40, round_mode="floor")
    assert_same_bits(np.stack([y & 15, y >> 4], -1).reshape(11, 22), codes.view(np.uint8))
    assert_same_bits(scale, expected_scale)
    with refusal(nputwin.InvalidInput, "dst_type", "296", "not 2"):
        nputwin.npu.npu_dequant_swiglu_quant(X, weight_scale=WEIGHTS, dst_type=2)


@pytest.mark.parametrize("op_type", ["DequantSwigluQuant", "SwiGluQuant"])
def test_a_vector_is_one_row(op_type, engine):
    x = (X[0] / 100).astype(np.float16)
    alone, rows = (run_node(op_type, {"x": each}, engine, outputs=2, quant_mode="dynamic") for each in (x, x[None]))
    for actual, expected in zip(alone, rows, strict=True):
        assert_same_bits(actual, expected[0])
