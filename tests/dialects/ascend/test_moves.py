"""Slices, scatters, fills, sign bits and calibration, against PyTorch and NumPy."""

import itertools

import numpy as np
import pytest
import torch

import nputwin
from nputwin import npu
from tests.dialects.ascend.torch_cases import assert_equal, assert_near, randn, run
from tests.support import refusal

X = randn(4, 5, 6)


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_one_hot_takes_num_classes_as_the_axis_and_ignores_classes_out_of_range(axis, engine):
    x = torch.tensor([[5, 3, -1], [2, 1, 0]], dtype=torch.int32)
    expected = torch.nn.functional.one_hot(x.long() + 1, 7)[..., 1:6].movedim(-1, axis) * 5.0 - 2
    assert_equal(run("NPUOneHot", engine, x, num_classes=axis, depth=5, on_value=3, off_value=-2), expected)


def test_slice_takes_a_size_from_each_offset(engine):
    assert_equal(run("NPUSlice", engine, X, offsetss=[1, 0, 4], sizes=[2, 5, 2]), X[1:3, :, 4:])


@pytest.mark.parametrize(
    ("masks", "key"),
    [
        ({}, np.s_[1:3, -1:0:-2, 2:99:3]),
        ({"begin_mask": 0b101, "end_mask": 0b010}, np.s_[:3, -1::-2, :99:3]),
        ({"ellipsis_mask": 0b001}, np.s_[..., -1:0:-2, 2:99:3]),
        ({"new_axis_mask": 0b010}, np.s_[1:3, None, 2:99:3]),
        ({"shrink_axis_mask": 0b011}, np.s_[1, -1, 2:99:3]),
        ({"new_axis_mask": 0b011, "ellipsis_mask": 0b010, "shrink_axis_mask": 0b101}, np.s_[None, ..., 2]),
    ],
)
def test_indexing_reads_each_mask_as_numpy_spells_it(masks, key, engine):
    y = run("NPUIndexing", engine, X, begins=[1, -1, 2], ends=[3, 0, 99], strides=[1, -2, 3], **masks)
    np.testing.assert_array_equal(y.numpy(), X.numpy()[key], strict=True)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_scatter_sets_one_element_of_each_line(dim, engine):
    indices, updates = X.argmax(dim), X.sum(dim)
    expected = X.scatter(dim, indices.unsqueeze(dim), updates.unsqueeze(dim))
    assert_equal(run("NPUScatter", engine, X, indices.int(), updates, dim=dim), expected)


def test_scatter_nd_update_replaces_slices(engine):
    indices, updates = torch.tensor([[3, 1], [0, 4]]), randn(2, 6)
    assert_equal(run("NPUScatterNdUpdate", engine, X, indices, updates), X.index_put(tuple(indices.T), updates))


@pytest.mark.parametrize(("rank", "axis"), [(1, -1), (2, 0), (2, 1), (3, 0), (3, 1), (3, -1)])
def test_masked_fill_range_fills_in_turn(rank, axis, engine):
    x, value = randn(*(4, 5, 6)[:rank]), torch.tensor([7.0, 8.0])
    start, end = torch.tensor([[0, 1, 2, 0], [1, 3, 1, 2]]), torch.tensor([[2, 3, 2, 1], [2, 1, 2, 2]])
    expected = x.clone()
    for i, j in itertools.product(range(2), range(4)):
        part = expected[j : j + 1] if axis % rank == rank - 1 > 0 else expected
        part.movedim(axis, 0)[start[i, j] : end[i, j]] = value[i]
    assert_equal(run("NPUMaskedFillRange", engine, x, start.int(), end.int(), value, axis=axis), expected)


def test_format_cast_changes_no_value(engine):
    assert_equal(run("NPUFormatCast", engine, X.bfloat16(), acl_format=29), X.bfloat16())


def test_stride_add_pads_or_cuts_each_input_to_whole_blocks(engine):
    x1, x2 = randn(2, 3, 2, 2).half(), randn(2, 40, 2, 2).half()
    expected = torch.nn.functional.pad(x1, (0, 0, 0, 0, 0, 29)) + x2[:, :32]
    assert_equal(run("NPUStrideAdd", engine, x1, x2, offset1=0.0, offset2=0.0, c1_len=2), expected)


@pytest.mark.parametrize(("length", "size"), [(17, 1), (32, 2), (41, 3)])
def test_sign_bits_are_packed_lowest_first(length, size, engine):
    x = torch.cat([torch.tensor([0.0, -0.0]), randn(length - 2)]).half()
    expected = np.packbits(x.numpy() >= 0, bitorder="little").reshape(size, -1)
    assert_equal(run("NPUSignBitsPack", engine, x, size=size), torch.tensor(expected))


@pytest.mark.parametrize(("code", "dtype"), [(0, torch.float32), (1, torch.float16)])
def test_sign_bits_unpack_to_ones(code, dtype, engine):
    x = torch.arange(256, dtype=torch.uint8)
    expected = torch.tensor(np.unpackbits(x.numpy(), bitorder="little")).to(dtype).reshape(4, -1) * 2 - 1
    assert_equal(run("NPUSignBitsUnpack", engine, x, size=4, dtype=code), expected)


def ifmr_inputs(data):
    return data, data.min()[None], data.max()[None], data.histc(128).cumsum(0).int()


@pytest.mark.parametrize("with_offset", [False, True])
def test_ifmr_picks_the_candidate_with_the_least_error(with_offset, engine):
    data, least, greatest, cumsum = inputs = ifmr_inputs(randn(20, 50) + 0.5)
    bottom, top = (least + (greatest - least) * (cumsum / 1000 < share).sum() / 128 for share in (0.0015, 0.9905))
    factors = torch.arange(0.75, 1.5, 0.0625)
    scales = (top * factors - bottom) / 255 if with_offset else top.maximum(-bottom) * factors / 127
    offsets = -128 - (bottom / scales).round() if with_offset else scales * 0
    candidates = zip(scales.tolist(), offsets.int().tolist(), strict=True)
    errors = [(torch.fake_quantize_per_tensor_affine(data, *pair, -128, 127) - data).norm() for pair in candidates]
    best = torch.stack(errors).argmin()[None]
    search = {"search_start": 0.75, "search_end": 1.5, "search_step": 0.0625, "with_offset": with_offset}
    scale, offset = run("NPUIfmr", engine, *inputs, outputs=2, min_percentile=0.9985, max_percentile=0.9905, **search)
    assert_near(scale, scales[best], scale=0)
    assert_equal(offset, offsets[best])


def test_each_function_passes_its_arguments_on():
    x, index, ends = X[0], torch.tensor([[1] * 5]), torch.tensor([[3] * 5])
    assert npu.npu_one_hot(np.int32([1, 0]), depth=2, on_value=0.5).tolist() == [[0, 0.5], [0.5, 0]]
    assert_equal(npu.npu_slice(x, [1, 2], [3, 4]), x[1:4, 2:])
    assert_equal(npu.npu_indexing(x, [1, 2], [0, 0], [2, 1], end_mask=1, shrink_axis_mask=2), x[1::2, 2])
    assert_equal(npu.npu_scatter(x, index[0], x[:, 0], 1), x[:, [0, 0, 2, 3, 4, 5]])
    assert_equal(npu.npu_scatter_nd_update(x, index[:, :1], x[:1]), x[[0, 0, 2, 3, 4]])
    assert_equal(npu.npu_masked_fill_range(x, index, ends, torch.ones(1)), x.index_fill(1, torch.tensor([1, 2]), 1))
    assert_equal(npu.npu_format_cast(x, 29), x)
    assert_equal(npu.npu_format_cast(x, 29, 3, input_dtype=296), x)
    assert_equal(npu.npu_stride_add(x, x, 0, 0, 1), torch.nn.functional.pad(2 * x, (0, 10)))
    packed = npu.npu_sign_bits_pack(X.flatten(), 1)[0]
    assert_equal(npu.npu_sign_bits_unpack(packed, 4, torch.float16), X.sign().half().flatten(1))
    assert npu.npu_sign_bits_unpack(packed.numpy(), 4, np.float32).dtype == np.float32
    scale, offset = npu.npu_ifmr(*ifmr_inputs(torch.arange(-128.0, 129)), 1, 1, 1, 1.001, 0.01, False)
    assert (scale.item(), offset.item()) == (pytest.approx(128 / 127), 0)


INDEX = torch.zeros(4, 5, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (lambda: npu.npu_one_hot(INDEX, num_classes=10), ["num_classes", "10"]),
        (lambda: npu.npu_slice(X, [0, 0, 5], [1, 1, 2]), ["must lie in x", "0, 0, 5"]),
        (lambda: npu.npu_slice(X, [0, 0, 0], [1, 1, -1]), ["must lie in x"]),
        (lambda: npu.npu_slice(X, 0, [1]), ["offsets", "list"]),
        (lambda: npu.npu_slice(X, [0], torch.tensor(1)), ["size", "list"]),
        (lambda: npu.npu_indexing(X, [0], [1], [0]), ["step"]),
        (lambda: npu.npu_indexing(X, [0, 0], [1, 1], [1, 1], ellipsis_mask=3), ["ellipsis_mask"]),
        (lambda: npu.npu_scatter(X, INDEX + 6, X[..., 0], 2), ["npu_scatter", "inside the axis"]),
        (lambda: npu.npu_scatter(X, INDEX, X, 2), ["without dim"]),
        (lambda: npu.npu_scatter_nd_update(X, INDEX[:, :1] + 4, X), ["index 4", "out of range"]),
        (lambda: npu.npu_masked_fill_range(X, INDEX, INDEX, X[:, 0, 0]), ["a column for each"]),
        (lambda: npu.npu_masked_fill_range(X[None], INDEX, INDEX, X[:, 0, 0]), ["1 to 3 axes"]),
        (lambda: npu.npu_stride_add(X, X, 1, 0, 1), ["offset1", "must be 0"]),
        (lambda: npu.npu_sign_bits_pack(X.flatten(), 2), ["size must divide"]),
        (lambda: npu.npu_sign_bits_unpack(INDEX[0].byte(), 1, torch.int8), ["dtype", "torch.int8"]),
        (lambda: npu.npu_ifmr(*ifmr_inputs(X), 1, 1, 0.7, 1.3, 0, False), ["search_step"]),
    ],
)
def test_what_upstream_leaves_undefined_is_refused(call, fragments):
    with refusal(nputwin.InvalidInput, *fragments):
        call()
