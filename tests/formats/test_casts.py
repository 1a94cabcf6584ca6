"""Casts, in NumPy and as vector code, against ml_dtypes, en-dtypes and a search of each format's values."""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest

import nputwin
from nputwin.formats import dtypes
from nputwin.lang.tensor import cast
from tests.support import Lowering, assert_same_bits, refusal, special_values

NARROW = [dtype for dtype in dtypes.BY_NAME.values() if dtype.format is not None]
SIGNED = [dtype for dtype in NARROW if dtype.format.sign_bit]
PLAIN = [x for x in dtypes.BY_NAME.values() if not x.is_narrow and x.kind not in ("complex", "string")]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def oracle(dtype):
    return np.dtype(getattr(en_dtypes, dtype.name)) if dtype.coded else dtype.numpy


def every_code(dtype):
    return np.arange(1 << dtype.bits).astype(f"u{dtype.itemsize}")


def value_of(array, dtype):
    return array.view(oracle(dtype)).astype(np.float32)


@pytest.fixture(scope="module")
def probes():
    """Every float16 and bfloat16 value, the ties of both, and the float32 neighbours of all of those."""
    codes = np.arange(1 << 16, dtype=np.uint16)
    wide = np.concatenate([codes.view(kind).astype(np.float32) for kind in (np.float16, ml_dtypes.bfloat16)])
    bits = wide.view(np.uint32)
    ties = np.concatenate([bits, bits[: 1 << 16] + (1 << 12), bits[1 << 16 :] + (1 << 15)])
    return np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_code_widens_to_the_oracles_value(dtype, engine):
    codes = every_code(dtype)
    widen = Lowering(lambda x: cast(x, dtypes.float32), engine, dtypes=[dtype])
    assert_same_bits(widen(codes.view(dtype.numpy)), value_of(codes, dtype))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("dtype", SIGNED, ids=str)
def test_rounding_to_nearest_agrees_with_the_oracle(dtype, saturate, engine, probes):
    x = probes if dtype.format.nan_code is not None else probes[~np.isnan(probes)]
    largest = np.float32(dtype.format.largest)
    expected = (np.clip(x, -largest, largest) if saturate else x).astype(oracle(dtype))
    actual = Lowering(lambda x: cast(x, dtype, saturate=saturate), engine)(x)
    assert_same_bits(value_of(actual, dtype), expected.astype(np.float32))


@pytest.mark.parametrize("rounding", ["round", "floor", "ceil", "trunc"])
@pytest.mark.parametrize("dtype", [dtype for dtype in NARROW if dtype.bits <= 8], ids=str)
def test_other_roundings_agree_with_a_search_of_the_values(dtype, rounding, engine, probes):
    values = value_of(every_code(dtype), dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    x = probes[np.isfinite(probes) & ((probes > 0) | bool(dtype.format.sign_bit))]
    held = np.clip(x.astype(np.float64), values[0], values[-1])
    below, above = values[np.searchsorted(values, held, "right") - 1], values[np.searchsorted(values, held)]
    upward = {
        "floor": False,
        "ceil": True,
        "trunc": held < 0,
        "round": (above - held < held - below) | ((above - held == held - below) & (held > 0)),
    }[rounding]
    actual = Lowering(lambda x: cast(x, dtype, rounding=rounding, saturate=True), engine)(x)
    np.testing.assert_array_equal(value_of(actual, dtype), np.where(upward, above, below))


def test_float64_is_rounded_once(engine):
    x = np.array([1 + 2**-11 + 2**-40, 1 + 2**-11, 1 + 2**-8 + 2**-40, 1e300, -1e-300])
    assert_same_bits(Lowering(lambda x: cast(x, dtypes.float16), engine)(x), x.astype(np.float16))
    assert Lowering(lambda x: cast(x, dtypes.bfloat16), engine)(x)[2] == 1 + 2**-7


@pytest.mark.parametrize("target", [*PLAIN[1:-2], dtypes.int4, dtypes.uint2], ids=str)
def test_floats_truncate_and_saturate_to_integers_and_nan_is_zero(target, engine):
    x, (least, greatest) = special_values(np.float32), target.limits
    expected = [0 if v != v else least if v < least else greatest if v > greatest else int(v) for v in x.tolist()]
    assert Lowering(lambda x: cast(x, target), engine)(x).tolist() == expected


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", PLAIN, ids=str)
def test_vector_casts_equal_the_reference(source, saturate):
    targets = [x for x in (*PLAIN, dtypes.float16, dtypes.bfloat16, dtypes.int4, dtypes.hifloat8) if x is not source]
    compiled, reference = (
        Lowering(lambda x: [cast(x, target, saturate=saturate) for target in targets], engine, outputs=len(targets))
        for engine in ("compiled", "reference")
    )
    x = np.tile(special_values(source.numpy), 9)
    for actual, expected in zip(compiled(x), reference(x), strict=True):
        assert_same_bits(actual, expected)


def test_encode_and_decode_use_the_published_codes():
    codes = nputwin.encode([0.0, 1.0, 32768.0, 2.0**-22, 1e9, np.nan], "hifloat8")
    assert codes.dtype == np.uint8 and codes.tolist() == [0x00, 0x08, 0x6E, 0x01, 0x6E, 0x80]
    assert nputwin.encode(1e9, "hifloat8", saturate=False) == 0x6F
    assert nputwin.decode([0, 1, 7, 9], "float4_e1m2").tolist() == [0, 0.25, 1.75, -0.25]


def test_encode_and_decode_refuse_what_they_cannot_read():
    with refusal(nputwin.InvalidInput, "float4_e1m2", "0 to 15"):
        nputwin.decode([16], "float4_e1m2")
    with refusal(nputwin.InvalidInput, "'hif8'", "hifloat8"):
        nputwin.encode([1.0], "hif8")
    with refusal(nputwin.InvalidInput, "rounding", "'hybrid'"):
        nputwin.encode([1.0], "hifloat8", rounding="hybrid")
