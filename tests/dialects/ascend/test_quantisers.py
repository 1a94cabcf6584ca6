"""The quantisers, against PyTorch compositions of the vendor's formulas."""

import struct

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import nputwin
from nputwin import npu
from nputwin.npu.forwarding import pack_fp4
from tests.dialects.ascend.oracles import (
    assert_codes,
    assert_dynamic,
    assert_near,
    ints,
    packed,
    randint,
    randn,
    unpacked,
)
from tests.support import refusal

pytestmark = pytest.mark.usefixtures("both_engines")
X, TABLE, ENDS, GROUP_OF_ROW = randn(6, 16, dtype=torch.float16), randn(3, 16), ints(2, 2, 6), [0, 0, 2, 2, 2, 2]
SMOOTHINGS = [
    ({}, 1, 127),
    ({"smooth_scales": TABLE[0], "dst_type": torch.quint4x2}, TABLE[0], 7),
    ({"smooth_scales": TABLE, "group_index": ENDS}, TABLE[GROUP_OF_ROW].view(2, 3, 16), 127),
]


@pytest.mark.parametrize(("options", "factor", "top"), SMOOTHINGS)
def test_dynamic_quant_scales_each_row(options, factor, top):
    x = X.index_fill(0, torch.tensor(1), 0).view(2, 3, 16)
    assert_dynamic(*npu.npu_dynamic_quant(x, **options), x.double() * factor, top)


@pytest.mark.parametrize(("options", "factor", "top"), SMOOTHINGS)
def test_asymmetric_dynamic_quant_fills_the_range(options, factor, top):
    rows = X.view(2, 3, 16).double() * factor
    step = (rows.amax(-1) - rows.amin(-1)) / (2 * top + 1)
    y, scale, offset = npu.npu_dynamic_quant_asymmetric(X.view(2, 3, 16), **options)
    assert_near(scale, step)
    torch.testing.assert_close(offset.double(), top - rows.amax(-1) / step, rtol=0, atol=top * 1e-6)
    assert_codes(y if top == 127 else unpacked(y), (rows - rows.amax(-1, keepdim=True)) / step[..., None] + top)


def test_asymmetric_dynamic_quant_of_equal_values_is_zeros():
    assert not any(part.any() for part in npu.npu_dynamic_quant_asymmetric(torch.ones(2, 3, 16).half()))


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32], ids=str)
@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantize_is_pytorchs_along_axis_1(dtype):
    x, scales, zero_points = randn(2, 3, 8), torch.tensor([0.01, 0.1, 0.03]), ints(5, 0, 100)
    expected = torch.quantize_per_channel(x, scales, zero_points, 1, dtype).int_repr()
    torch.testing.assert_close(npu.npu_quantize(x, scales, zero_points, dtype), expected)


def test_quantize_multiplies_along_one_of_the_last_two_axes():
    x, columns, rows = randn(2, 3, 8), randn(8) * 9, randn(1, 3, 1) * 9
    assert_codes(npu.npu_quantize(x, columns, columns, torch.qint8, 1, False), x.double() * columns + columns)
    y = npu.npu_quantize(x, rows, None, torch.quint4x2, -2, False)
    assert_codes(unpacked(y), x.double() * rows, limits=(-8, 7))


def test_anti_quant_adds_its_offset():
    x, (scale, offset, _) = randint(-8, 8, 3, 16), TABLE
    assert_near(npu.npu_anti_quant(x, scale, offset=offset), (x.double() + offset) * scale, torch.float16)
    y = npu.npu_anti_quant(packed(x), scale[:1], dst_dtype=torch.bfloat16, src_dtype=torch.quint4x2)
    assert_near(y, x.double() * scale[0], torch.bfloat16)


def test_group_quant_takes_cumulative_ends():
    exact = X.double() * 9 * TABLE[GROUP_OF_ROW]
    assert_codes(npu.npu_group_quant(X, TABLE * 9, ENDS, offset=torch.tensor([2.25])), exact + 2.25)
    assert_codes(unpacked(npu.npu_group_quant(X, TABLE * 9, ENDS, dst_dtype=torch.quint4x2)), exact, limits=(-8, 7))


def swiglu(left):
    a, b = randn(6, 32).double().chunk(2, -1)
    return F.silu(a) * b if left else F.silu(b) * a


@pytest.mark.parametrize("per_tensor", [False, True])
def test_static_swiglu_quant_multiplies(per_tensor):
    table = TABLE[:, :1] * 40 if per_tensor else TABLE * 40
    given = table.squeeze(1)
    y, scale = npu.npu_swiglu_quant(randn(6, 32), smooth_scales=given, offsets=given / 2, group_index=ENDS)
    assert_codes(y, (swiglu(False) + 0.5) * table[GROUP_OF_ROW])
    assert scale.tolist() == [0] * 6


@pytest.mark.parametrize(("dst_type", "top"), [(None, 127), (torch.quint4x2, 7)])
def test_dynamic_swiglu_quant_returns_the_reciprocal_scale(dst_type, top):
    options = {"activate_left": True, "quant_mode": 1, "group_list_type": 1, "dst_type": dst_type}
    y, scale = npu.npu_swiglu_quant(randn(6, 32), smooth_scales=TABLE, group_index=ints(2, 0, 3), **options)
    rows = (swiglu(True) * TABLE[GROUP_OF_ROW])[:5]
    factor = top / rows.abs().amax(-1)
    assert_near(scale, F.pad(factor, (0, 1)))
    assert y.dtype == torch.int8
    assert_codes(y if top == 127 else unpacked(y), F.pad(rows * factor[:, None], (0, 0, 0, 1)))


def test_trans_quant_param_packs_scale_flag_and_offset():
    scale, offset = torch.tensor([0.1, -3.3, 1 + 2**-11, 1 + 3 * 2**-11]), torch.tensor([2.5, -1, 300, -300])

    def bits(numbers):
        return [struct.unpack("<I", struct.pack("<f", number))[0] for number in numbers.tolist()]

    fields = zip(bits(scale), (2, 0x1FF, 255, 0x100), strict=True)
    assert npu.npu_trans_quant_param(scale, offset).tolist() == [s & 0xFFFFE000 | 1 << 46 | o << 37 for s, o in fields]
    # float16 has the same ten bits of mantissa.
    assert npu.npu_trans_quant_param(scale, None, 1).tolist() == [s | 1 << 46 for s in bits(scale.half())]


MX_VALUES = {
    296: torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]),
    297: torch.arange(8) / 4,
    292: torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float(),
    291: torch.arange(124, dtype=torch.uint8).view(torch.float8_e5m2).float(),
}


def nearest_by_search(x, magnitudes, mode):
    values = torch.cat([-magnitudes.flip(0), magnitudes[1:]]).double()
    x = x.clamp(values[0], values[-1])
    above = torch.searchsorted(values, x.contiguous())
    low, high = values[torch.searchsorted(values, x.contiguous(), right=True) - 1], values[above]
    tie_goes_up = (above - len(magnitudes) + 1) % 2 == 0 if mode == "rint" else x > 0
    goes_up = (high - x < x - low) | ((high - x == x - low) & tie_goes_up)
    return low if mode == "floor" else torch.where(goes_up, high, low)


@pytest.mark.parametrize(
    ("dst_type", "round_mode", "scale_alg", "axis"),
    [(296, "rint", 0, -1), (296, "floor", 0, 0), (297, "round", 0, -1), (292, "rint", 0, -1), (292, "rint", 1, 0),
     (291, "rint", 0, -1), (291, "rint", 1, -1)],
)  # fmt: skip
def test_mx_quant_shares_a_power_of_two_in_each_block(dst_type, round_mode, scale_alg, axis):
    rows = (randn(4, 70) * torch.tensor([[1], [1e-38], [1e30], [0.1]])).bfloat16()
    rows[0, :32], rows[3, 33], rows[3, 69] = 0, torch.inf, torch.nan
    magnitudes, blocks = MX_VALUES[dst_type], F.pad(rows.double(), (0, 58)).view(4, 4, 32)
    largest, limit = blocks.abs().amax(-1, keepdim=True), magnitudes[-1].double()
    exponents = (largest / limit).log2().ceil() if scale_alg else largest.log2().floor() - limit.log2().floor()
    exponents = exponents.clamp(min=-127)
    scaled = torch.where(largest.isfinite(), blocks / 2**exponents, 0).flatten(1)[:, :70]
    options = {"axis": axis, "round_mode": round_mode, "dst_type": dst_type, "scale_alg": scale_alg}
    y, scales = npu.npu_dynamic_mx_quant(rows.movedim(-1, axis), **options)
    if dst_type >= 296:
        codes = unpacked(y).long()
        y = magnitudes[codes & 7] * torch.where(codes < 0, -1, 1)
    assert torch.equal(y.double().movedim(axis, -1), nearest_by_search(scaled, magnitudes, round_mode))
    expected = torch.where(largest.isfinite(), exponents + 127, 255).to(torch.uint8).view(4, 2, 2)
    torch.testing.assert_close(scales, expected.movedim(1, axis % 2))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.quint8, np.uint8, np.dtype("uint8"), 0, 260], ids=repr)
def test_a_type_may_be_named_in_any_of_torch_npus_or_numpys_ways(dtype):
    y = npu.npu_quantize(np.float32([[1, 300]]), np.float32([0.5]), None, dtype)
    assert (y.dtype, y.tolist()) == (np.uint8, [[2, 255]])


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (
            lambda: npu.npu_dynamic_quant(X, dst_type=torch.half),
            ["dst_type", "int8 (258), int4 (285)", "torch.float16"],
        ),
        (lambda: npu.npu_dynamic_quant(X, quant_mode="perchannel"), ["quant_mode is not supported"]),
        (lambda: npu.npu_dynamic_quant(X[:, :12], dst_type=16), ["multiple of 8"]),
        (lambda: npu.npu_dynamic_quant(X, group_index=ENDS), ["group_index needs smooth_scales"]),
        (lambda: npu.npu_group_quant(X, TABLE, ints(4, 2, 6)), ["group_index must never fall"]),
        (lambda: npu.npu_group_quant(X, TABLE, ints(1, 2, 5)), ["group_index must end at x's last row"]),
        (lambda: npu.npu_quantize(X, TABLE[0, :6], None, torch.qint8), ["scales must have one entry", "float32[6]"]),
        (lambda: npu.npu_anti_quant(ENDS, TABLE[0], src_dtype=torch.int8), ["src_dtype"]),
        (lambda: npu.npu_dynamic_mx_quant(X, scale_alg=1), ["scale_alg must be 0, or 1 for FP8"]),
        (lambda: npu.npu_dynamic_mx_quant(X, round_mode="hybrid"), ["round_mode", "'hybrid'"]),
        (lambda: npu.npu_dynamic_mx_quant(X[:, :3]), ["FP4", "even"]),
    ],
)
def test_a_broken_rule_is_named(call, fragments):
    with refusal(nputwin.Error, *fragments):
        call()


def test_many_fp4_codes_are_packed_two_to_a_byte_with_the_first_in_the_low_bits():
    codes = np.random.default_rng(0).integers(0, 16, (301, 1002), np.uint8)
    for given in (codes, codes[:, ::-1], codes[:0]):
        np.testing.assert_array_equal(pack_fp4(given), given[:, ::2] + 16 * given[:, 1::2])
