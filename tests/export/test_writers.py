"""Each core operator, written in ONNX, gives on ONNX Runtime what its NumPy reference gives."""

from functools import partial
from typing import get_args

import numpy as np
import pytest

from nputwin.export import lower_model
from nputwin.export.writers import WRITERS
from nputwin.formats import dtypes
from nputwin.formats.floats import Rounding
from nputwin.lang import functions as fn
from nputwin.lang.tensor import apply, cast, emit
from nputwin.library import conv, pooling, spatial
from nputwin.ops.core import CORE
from nputwin.ops.elementwise import OPERAND_KINDS
from tests.export.support import assert_lowers, core_model, numbers
from tests.support import special_values

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS = ["float32", "float64", *INTEGERS]
NARROW_FLOATS = [dtype for dtype in dtypes.BY_NAME.values() if dtype.format]
SUB_BYTE = [dtypes.int4, dtypes.uint4, dtypes.int2, dtypes.uint2]
UNARY = {"negative", "absolute", "floor", "ceil", "trunc", "rint", "sqrt", "not"}
APPROXIMATE = {"exp", "log", "tanh", "erf", "sin", "cos"}


def test_every_core_operator_has_a_writer_that_a_model_needs():
    # Broadcasts are left to their readers, and bands and packed complex numbers are AscendSiP's alone.
    assert {name for name, op in CORE.items() if op.kind != "composite"} - WRITERS.keys() == {
        "call",
        *("multiply_short", "multiply_high", "suppress"),  # which no lowering writes
        "broadcast",
        "band_product",
        "band_update",
        "complex_add",
        "complex_multiply",
    }


@pytest.mark.parametrize("op", OPERAND_KINDS)
def test_arithmetic_on_special_values(op):
    for name in ["bool", "float16", *NUMBERS]:
        if dtypes.as_dtype(name).kind not in OPERAND_KINDS[op] or (op, name) == ("erf", "float64"):
            continue
        x = special_values(name)
        if op in ("sin", "cos"):
            x = x[~(abs(x) > 1000)]
        operands = [x] if op in UNARY | APPROXIMATE else [x[:, None], x[None]]
        tolerance = 0 if op not in {"power", *APPROXIMATE} else 1e-3 if name == "float16" else 1e-6
        assert_lowers(partial(apply, op), operands, tolerance=tolerance, opset=11)


@pytest.mark.parametrize("name", ["bool", "float16", *NUMBERS])
def test_moves_keep_every_type(name):
    def moved(x, keep):
        padded = spatial.pad(fn.where(keep, x, fn.flip(x, 0)), [(1, x.shape[1]), (0, 2)], True if name == "bool" else 3)
        return fn.concat([emit("copy", padded).transpose(1, 0), padded.reshape(-1, padded.shape[0])], 0)

    x = special_values(name)
    assert_lowers(moved, (np.stack([x, x[::-1]]), np.arange(x.size) % 3 == 0), (x[None, :1], np.array([True])))


@pytest.mark.parametrize("source", ["bool", "float16", *NUMBERS])
def test_casts_to_integers_wrap_saturate_and_round_as_ours(source):
    targets = [dtypes.bool_, dtypes.float32, *map(dtypes.as_dtype, INTEGERS), *SUB_BYTE]
    options = [{"rounding": mode} for mode in get_args(Rounding)] if "float" in source else [{}, {"saturate": True}]

    def every_cast(x):
        results = [cast(x, target, **option) for target in targets for option in options]
        return [cast(y, dtypes.int8) if y.dtype.is_narrow else y for y in results]

    assert_lowers(every_cast, [special_values(source)], outputs=len(targets) * len(options))


@pytest.mark.parametrize("target", NARROW_FLOATS, ids=str)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_casts_to_narrow_floats_at_and_around_every_value_and_tie(source, target):
    steps = np.append(target.format.values[target.format.ladder], target.format.beyond)
    with np.errstate(over="ignore"):
        points = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2]).astype(source)
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    options = [{"rounding": mode, "saturate": saturate} for mode in get_args(Rounding) for saturate in (False, True)]

    def every_cast(x):
        return [cast(cast(x, target, **option), dtypes.float32) for option in options]

    assert_lowers(every_cast, [np.concatenate([points, -points, special_values(source)])], outputs=len(options))


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, *SUB_BYTE], ids=str)
def test_bitcasts_of_every_code(dtype):
    unsigned = dtypes.unsigned_like(dtype)
    codes = np.arange(1 << dtype.bits, dtype=unsigned.numpy)
    codes = codes[~np.isnan(dtype.format.values)] if dtype.format else codes

    def there_and_back(x):
        return cast(fn.bitcast(x, dtype), dtypes.float32), fn.bitcast(fn.bitcast(x, dtype), unsigned)

    assert_lowers(there_and_back, [codes], outputs=2)


def test_bitcasts_of_wide_types():
    def bits(x):
        return fn.bitcast(fn.bitcast(fn.bitcast(x, dtypes.int32) & -4096, dtypes.uint32), dtypes.float32)

    assert_lowers(bits, [special_values("float32")])


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("name", ["bool", *NUMBERS])
def test_reductions(name, opset):
    combines = ["and", "or"] if name == "bool" else ["add", "multiply", "maximum", "minimum"]
    small = (np.arange(24).reshape(2, 3, 4) % 3).astype(name)
    assert_lowers(lambda x: [fn.reduce(c, x, (0, 2)) for c in combines], [small], outputs=len(combines), opset=opset)
    if "int" in name and np.dtype(name).itemsize >= 4:  # ONNX Runtime adds and multiplies integers as float64
        combines = combines[2:] if "64" in name else [combines[0], *combines[2:]]
    pairs = np.stack(np.meshgrid(special_values(name), special_values(name)), -1)
    assert_lowers(lambda x: [fn.reduce(c, x, -1) for c in combines], [pairs], outputs=len(combines), opset=opset)


@pytest.mark.parametrize("name", NUMBERS)
def test_sorts_scans_and_products(name):
    x = special_values(name)
    sorts = np.stack([np.tile(x, 2), np.tile(x[::-1], 2)])
    assert_lowers(lambda x: [fn.argsort(x), fn.argsort(x, 0), fn.argsort(x, descending=True)], [sorts], outputs=3)
    a, b = abs(numbers(2, 1, 3, 4, dtype=int)).astype(name), abs(numbers(5, 4, 2, dtype=int)).astype(name)
    assert_lowers(lambda a: [fn.cumulative_sum(a, 2), emit("scan", a, combine="multiply", axis=0)], [a], outputs=2)
    assert_lowers(fn.matmul, (a, b), (a[:1], b[:1]), (a.reshape(1, 2, 3, 4), b[:1]))


def test_products_of_mixed_types():
    assert_lowers(fn.matmul, (numbers(3, 4), numbers(4, 2, dtype=np.float16)), tolerance=1e-5)
    assert_lowers(partial(emit, "dot"), (numbers(9), numbers(9)), tolerance=1e-5)
    assert_lowers(fn.integer_matmul, (np.full((2, 300), -128, np.int8), np.full((300, 3), 255, np.uint8)))


@pytest.mark.parametrize("key", [np.s_[1:, ::-1], np.s_[::2, -3:-1], np.s_[-1, 5:1:-2], np.s_[:100, None, 7:]])
def test_slices_follow_dynamic_extents(key):
    assert_lowers(lambda x: x[key], [numbers(5, 8)], [numbers(1, 2)], [numbers(2, 0)])


def test_extents_are_computed_from_the_inputs():
    def sizes(x):
        m, n = x.shape
        return fn.from_dims([m * n * 3 - 2, (m - 7) // 2, m // (n + 1), n % 3]), fn.arange(m + n), x.reshape(n, m)

    assert_lowers(sizes, [numbers(4, 3)], [numbers(2, 0)], [numbers(0, 5)], outputs=3, opset=11)


@pytest.mark.parametrize("combine", [None, "add", "multiply", "maximum", "minimum"])
def test_gathers_and_scatters_with_repeated_and_negative_indices(combine):
    def both(x, updates, rows, columns):
        rows = fn.checked(rows, rows < 9, "rows must be below 9")
        return fn.scatter(x, updates, rows, columns, combine=combine), fn.gather(x, rows, columns), fn.take(x, rows, 1)

    rows, columns = np.array([[0], [-1], [2]]), np.int32([1, 1, -3, 2])
    runs = [(numbers(3, 4, 2), numbers(3, 4, 2), rows[:count], columns) for count in (3, 1)]
    assert_lowers(both, runs[0], (runs[1][0], runs[1][1][:1], *runs[1][2:]), outputs=3, tolerance=1e-6, opset=11)


@pytest.mark.parametrize(("depth", "groups"), [(4, 1), (2, 2), (1, 4)])
def test_convolution_and_pooling(depth, groups):
    def layers(x, weights):
        convolved = conv.convolve(x, weights, [2, 1], [1, 2], [(1, 0), (2, 2)], groups)
        return pooling.pool("maximum", convolved, [2, 2], [1, 2], [1, 1], [(0, 1), (1, 0)])

    weights = numbers(3, 2, depth, 8)
    runs = (numbers(2, 7, 6, 4), weights), (numbers(1, 4, 9, 4), weights)
    assert_lowers(layers, *runs, tolerance=1e-4, shapes={"x1": weights.shape})


def _by_bytes(x, w):
    return cast(x, dtypes.int16) - 20, w


@pytest.mark.parametrize(
    ("types", "prepare", "written"),
    [
        ((np.float32, np.float32), lambda x, w: (x, w), "Conv"),
        ((np.float16, np.float16), lambda x, w: (x, w), "Conv"),
        ((np.int8, np.int8), _by_bytes, "ConvInteger"),
        ((np.uint8, np.uint8), lambda x, w: _by_bytes(w, x)[::-1], "ConvInteger"),
        ((np.int8, np.int8), lambda x, w: (cast(x, dtypes.int16) - 200, w), None),  # the padding's 0 is no code
        ((np.int16, np.int8), lambda x, w: (x, w), None),
        ((np.float64, np.float64), lambda x, w: (x, w), None),  # ONNX Runtime has no Conv for it
    ],
)
@pytest.mark.parametrize(
    ("extents", "kernel", "groups", "padding"),
    [
        ((9,), (3,), 1, lambda x: [(-1, 2)]),
        ((7, 6), (3, 2), 2, lambda x: [(1, 0), (2, 3)]),
        ((7, 6), (3, 2), 4, lambda x: [(0, x.shape[1] % 2), (1, 1)]),
        ((5, 4, 6), (2, 1, 3), 1, lambda x: [(0, 1)] * 3),
    ],
)
def test_a_convolution_stays_whole_where_onnx_has_one(extents, kernel, groups, padding, types, prepare, written):
    def layer(x, w):
        return conv.convolve(*prepare(x, w), [2, 1, 1][: len(kernel)], [1, 2, 1][: len(kernel)], padding(x), groups)

    def codes(*shape, dtype):
        return np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)  # every sum is exact

    w = codes(*kernel, 4 // groups, 8, dtype=types[1])
    runs = [(codes(batch, *(n + batch for n in extents), 4, dtype=types[0]), w) for batch in (2, 1, 0)]
    assert_lowers(layer, *runs, shapes={"x1": w.shape})
    text = str(lower_model(core_model(layer, *runs[0], shapes={"x1": w.shape})))
    assert [name for name in ("Conv", "ConvInteger") if f'op_type: "{name}"' in text] == [written] * bool(written)
