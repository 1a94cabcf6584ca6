"""Each routine against SciPy's BLAS, NumPy or PyTorch. The BLAS in double precision sets the expected values."""

import itertools
import runpy
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import scipy.signal
import torch
from scipy.linalg import blas

import nputwin
from nputwin import sip
from nputwin.dialects.sip import common, matrices, vectors
from nputwin.kernels.dot import BLOCK
from nputwin.lang.tensor import emit
from nputwin.runtime import single_op
from nputwin.runtime.cache import Cache
from nputwin.runtime.runner import make_engine
from tests.support import Lowering, assert_same_bits, refusal

LENGTHS = [1, 2, 17, common.BLOCK - 1, common.BLOCK, common.BLOCK + 1, 200_003]
ALPHA, BETA = 0.75 - 1.25j, -0.5 + 2j
CODES = {"N": 0, "T": 1, "C": 2}
_random = np.random.default_rng(0)


@pytest.fixture
def both_engines(engine, monkeypatch):
    if engine == "reference":
        monkeypatch.setattr(Cache, "add", lambda cache, key, item: item)
        monkeypatch.setattr(Cache, "get", lambda cache, key: None)
        monkeypatch.setattr(single_op, "_engine", lambda: make_engine(engine, None))


def real(*shape):
    return _random.standard_normal(shape, np.float32)


def complex_(*shape):
    return real(*shape, 2).view(np.complex64)[..., 0]


def half(*shape):
    return real(*shape, 2).astype(np.float16)


def as_complex(x):
    return x.astype(np.float64).view(np.complex128)[..., 0]


def layouts(a):
    """The same matrix by rows, by columns, and as a part of a larger one."""
    return [a.copy(), a.copy(order="F"), np.pad(a, 1)[1:-1, 1:-1]]


def close(actual, expected, dtype, terms=1):
    """Within the rounding of a sum of so many products of numbers near 1."""
    assert (actual.dtype, actual.shape) == (np.dtype(dtype), np.shape(expected))
    epsilon = np.finfo(dtype).eps
    np.testing.assert_allclose(actual, expected, rtol=4 * epsilon, atol=16 * epsilon * terms**0.5)


def close_in_half(actual, expected):
    close(actual, np.stack([expected.real, expected.imag], -1), np.float16, 1e-6)


def test_there_are_49_routines():
    assert len(set(sip.__all__) - {"SipError", "FftPlan"}) == 49


def test_the_manuals_values():
    result = sip.sdot(np.float32([1, 2]), np.float32([1, 2]))
    assert type(result) is np.float32 and result == 5
    assert sip.isamax(np.float32([3, 4, 4, 3])) == 2
    assert sip.convolve(np.complex64([[1, 2]]), np.float32([1, 2, 3, 4])).tolist() == [[4, 7]]


@pytest.mark.parametrize("length", [1, 31, 32, 33, BLOCK - 1, BLOCK, BLOCK + 1, 16 * BLOCK + 1, 1_000_003])
def test_sdot_counts_every_element_once(length):
    x, y = np.random.default_rng(length).integers(-3, 4, (2, 2 * length)).astype(np.float32)
    assert sip.sdot(x[:length], y[::-2]) == np.dot(x[:length].astype(np.float64), y[::-2])


@pytest.mark.cpu_only
def test_sdot_is_chosen_by_its_kernel_and_refused_with_a_reason():
    dot, x = Lowering(lambda x, y: emit("dot", x, y)), np.ones(8, np.float32)
    assert set(dot.kernels(x, x)) == {"dot"}
    with refusal(nputwin.Unsupported, "dot kernel refuses", "float32", "float64"):
        dot(x.astype(np.float64), x.astype(np.float64))


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("n", LENGTHS)
@pytest.mark.usefixtures("both_engines")
def test_reductions(n, step):
    x, z, w = (make(n * abs(step))[::step] for make in (real, complex_, complex_))
    close(sip.cdotu(z, w), blas.zdotu(z, w), np.complex64, n)
    close(sip.cdotc(z, w), blas.zdotc(z, w), np.complex64, n)
    close(sip.sasum(x), blas.dasum(x), np.float32)
    close(sip.scasum(z), blas.dzasum(z), np.float32)
    close(sip.snrm2(x), blas.dnrm2(x), np.float32)
    close(sip.scnrm2(z), blas.dznrm2(z), np.float32)
    assert_same_bits(sip.isamax(x), np.int32(blas.isamax(x) + 1))
    assert_same_bits(sip.icamax(z), np.int32(blas.icamax(z) + 1))


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_norm_survives_squares_that_float32_cannot_hold(size):
    assert sip.snrm2(np.float32([3 * size, -4 * size])) == pytest.approx(5 * size, rel=1e-6, abs=0)


@pytest.mark.parametrize("place", [0, common.BLOCK - 1, common.BLOCK, 3 * common.BLOCK + 4])
@pytest.mark.usefixtures("both_engines")
def test_iamax_finds_the_first_of_ties_and_the_first_nan(place):
    x = np.zeros(3 * common.BLOCK + 5, np.float32)
    x[place:] = -7
    assert sip.isamax(x) == sip.icamax(x * np.complex64(1j)) == place + 1
    x[:place], x[place:] = np.inf, np.nan
    assert sip.isamax(x) == place + 1


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("n", [1, 2, 17, 200_003])
@pytest.mark.parametrize(
    ("name", "make", "arguments", "oracle"),
    [
        ("sscal", real, (1.5, "x"), lambda x, y: (blas.dscal(1.5, x), y)),
        ("csscal", complex_, (1.5, "x"), lambda x, y: (blas.zdscal(1.5, x), y)),
        ("cscal", complex_, (ALPHA, "x"), lambda x, y: (blas.zscal(ALPHA, x), y)),
        ("scopy", real, ("x", "y"), lambda x, y: (x, blas.dcopy(x, y))),
        ("ccopy", complex_, ("x", "y"), lambda x, y: (x, blas.zcopy(x, y))),
        ("sswap", real, ("x", "y"), blas.dswap),
        ("cswap", complex_, ("x", "y"), blas.zswap),
        ("caxpy", complex_, (ALPHA, "x", "y"), lambda x, y: (x, blas.zaxpy(x, y, a=ALPHA))),
        ("csrot", complex_, ("x", "y", 0.6, 0.8), lambda x, y: blas.zdrot(x, y, 0.6, 0.8)),
    ],
)
@pytest.mark.usefixtures("both_engines")
def test_vectors_are_updated_in_place_and_returned(name, make, arguments, oracle, n, step):
    memory = make(2, n * abs(step) + 1)
    before = memory.copy()
    x, y = memory[:, 1:][:, ::step]
    expected = oracle(x.copy(), y.copy())
    returned = getattr(sip, name)(*({"x": x, "y": y}.get(item, item) for item in arguments))
    assert all(item is x or item is y for item in (returned if isinstance(returned, tuple) else [returned]))
    close(x, expected[0], x.dtype)
    close(y, expected[1], y.dtype)
    before[:, 1:][:, ::step] = x, y
    assert_same_bits(memory, before)


def test_operands_may_overlap():
    z = complex_(50_000)
    expected = z[1:] + ALPHA * z[:-1].astype(complex)
    close(sip.caxpy(ALPHA, z[:-1], z[1:]), expected, np.complex64)
    x = real(50_000)
    expected = x[:-3].copy()
    assert_same_bits(sip.scopy(x[:-3], x[3:]), expected)
    assert_same_bits(sip.sswap(expected, expected)[0], x[3:])
    a = complex_(40, 40)
    expected = a.astype(complex) @ a + BETA * a
    close(sip.cgemm(a, a, a, beta=BETA), expected, np.complex64, 40)


def test_torch_tensors_are_updated_in_place():
    x = torch.tensor([1 + 2j, 3j])
    assert sip.cscal(1j, x) is x and x.tolist() == [-2 + 1j, -3]


@pytest.mark.cpu_only
def test_large_operands_are_not_copied():
    n = 700
    a, s, z, x = complex_(n, n), real(n, n), complex_(n), real(n)
    long, other = a.reshape(-1), complex_(n * n)
    calls = [
        lambda: sip.caxpy(ALPHA, other, long), lambda: sip.csrot(long, other, 0.6, 0.8), lambda: sip.cswap(long, other),
        lambda: sip.csscal(0.5, long), lambda: sip.cdotc(long, other), lambda: sip.scnrm2(long),
        lambda: sip.cgemv(a, z), lambda: sip.cgemv(a.T, z), lambda: sip.cgerc(1, z, z, a.T),
        lambda: sip.ssyr(1, x, s), lambda: sip.icamax(long),
    ]  # fmt: skip
    for call in calls:
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < s.nbytes / 10


@pytest.mark.cpu_only
def test_each_large_operand_is_read_by_one_compiled_kernel():
    x, z, a, one = real(9), complex_(9).view(np.uint64), complex_(9, 9).view(np.uint64), np.array(1, np.float32)
    assert Lowering(vectors.swap, outputs=2).kernels(x, x) == ["map"]
    assert Lowering(vectors.rot, outputs=2).kernels(x, x, one, one) == ["map"]
    assert Lowering(vectors.axpy).kernels(z[0, ...], z, z)[-1:] == ["map"]
    assert Lowering(vectors.cdot).kernels(z, z).count("row") == 4  # whole blocks, the rest, an odd one, the total
    assert Lowering(matrices.gemv).kernels(a.view(np.float32), z, z[0, ...]).count("blas2") == 1
    assert Lowering(matrices.gemm).kernels(real(9, 9, 2), real(9, 9, 2))[-1] == "gemm"


@pytest.mark.parametrize("trans", CODES)
@pytest.mark.parametrize(("m", "n"), [(1, 1), (5, 37), (64, 130)])
@pytest.mark.usefixtures("both_engines")
def test_cgemv(m, n, trans):
    x, y = (complex_(n), complex_(m)) if trans == "N" else (complex_(m), complex_(n))
    for a in layouts(complex_(m, n)):
        target = y.copy()
        assert sip.cgemv(a, x, target, alpha=ALPHA, beta=BETA, trans=trans) is target
        close(target, blas.zgemv(ALPHA, a, x, BETA, y, trans=CODES[trans]), np.complex64, 4 * x.size)
        for unread in (None, np.full_like(y, np.nan)):
            close(sip.cgemv(a, x, unread, trans=trans), blas.zgemv(1, a, x, trans=CODES[trans]), np.complex64, x.size)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (37, 5), (300, 301)])
@pytest.mark.usefixtures("both_engines")
def test_rank_one_and_two_updates(m, n):
    z, w, x, y = complex_(m), complex_(n), real(n), real(n)
    for a in layouts(complex_(m, n)):
        expected = blas.zgerc(ALPHA, z, w, a=a)
        assert sip.cgerc(ALPHA, z, w, a) is a
        close(a, expected, np.complex64, 4)
    for a, uplo in itertools.product(layouts(real(n, n)), "LU"):
        expected = blas.dsyr(1.5, x, a=a, lower=uplo == "L")
        close(sip.ssyr(1.5, x, a, uplo=uplo), expected, np.float32, 4)
        expected = blas.dsyr2(-2, x, y, a=a, lower=uplo == "L")
        assert sip.ssyr2(-2, x, y, a, uplo=uplo) is a
        close(a, expected, np.float32, 16)


@pytest.mark.parametrize(("name", "make", "oracle"), [("strmv", real, blas.dtrmv), ("ctrmv", complex_, blas.ztrmv)])
@pytest.mark.parametrize(
    ("n", "uplo", "trans", "diag"),
    [*itertools.product([1, 45], "LU", "NTC", "NU"), (523, "L", "N", "N"), (523, "L", "C", "U"), (512, "U", "N", "U")],
)
@pytest.mark.usefixtures("both_engines")
def test_a_triangle_times_a_vector_reads_nothing_outside_it(name, make, oracle, n, uplo, trans, diag):
    a, x = make(n, n), make(n)
    expected = oracle(a, x, lower=uplo == "L", trans=CODES[trans], diag=diag == "U")
    a[(np.triu_indices(n, diag == "N") if uplo == "L" else np.tril_indices(n, -(diag == "N")))] = np.nan
    for matrix in layouts(a)[: 2 if n < 100 else 1]:
        close(getattr(sip, name)(matrix, x.copy(), uplo=uplo, trans=trans, diag=diag), expected, x.dtype, n)


@pytest.mark.parametrize(("name", "make", "oracle"), [("strmv", real, blas.dtrmv), ("ctrmv", complex_, blas.ztrmv)])
def test_a_repeated_triangular_product_still_heeds_layouts_and_refuses_bad_arguments(name, make, oracle):
    routine, a, x = getattr(sip, name), make(33, 33), make(33)
    for matrix in [*layouts(a), a.astype(a.dtype.newbyteorder())] * 2:
        for vector in (x.copy(), np.repeat(x, 2)[::2]):
            assert routine(matrix, vector) is vector
            close(vector, oracle(a, x), x.dtype, 33)
    with refusal(sip.SipError, "uplo", "['U']"):
        routine(a, x, uplo=["U"])
    x.flags.writeable = False
    with refusal(sip.SipError, "x", "writable"):
        routine(a, x)


def test_a_repeated_update_still_heeds_gaps_and_overlaps():
    for first, second in [(np.s_[:40], np.s_[40:]), (np.s_[::2], np.s_[1::2]), (np.s_[:40], np.s_[3:43])] * 2:
        z = complex_(80)
        expected = ALPHA * z[first].astype(complex) + z[second]
        close(sip.caxpy(ALPHA, z[first], z[second]), expected, np.complex64)
        x, y = complex_(40), z[second]
        before = x.copy(), y.copy()
        sip.cswap(x, y)
        assert_same_bits(np.stack([y, x]).view(np.float32), np.stack(before).view(np.float32))


@pytest.mark.parametrize(("side", "uplo", "trans"), list(itertools.product("LR", "LU", "NT")))
@pytest.mark.usefixtures("both_engines")
def test_strmm(side, uplo, trans):
    a, b = real(19, 19), real(*((19, 7) if side == "L" else (7, 19)))
    expected = blas.dtrmm(1.5, a, b, side=side == "R", lower=uplo == "L", trans_a=CODES[trans])
    for left, right in zip(layouts(a), layouts(b), strict=True):
        close(sip.strmm(left, right, alpha=1.5, side=side, uplo=uplo, trans=trans), expected, np.float32, 19)


@pytest.mark.parametrize(("transa", "transb"), list(itertools.product(CODES, CODES)))
@pytest.mark.usefixtures("both_engines")
def test_cgemm(transa, transb):
    m, k, n = 13, 21, 18
    a, b, c = (
        complex_(*((m, k) if transa == "N" else (k, m))),
        complex_(*((k, n) if transb == "N" else (n, k))),
        complex_(m, n),
    )
    theirs, ours = {"trans_a": CODES[transa], "trans_b": CODES[transb]}, {"transa": transa, "transb": transb}
    for left, right, target in zip(layouts(a), layouts(b), layouts(c), strict=True):
        assert sip.cgemm(left, right, target, alpha=ALPHA, beta=BETA, **ours) is target
        close(target, blas.zgemm(ALPHA, a, b, BETA, c, **theirs), np.complex64, 4 * k)
    close(sip.cgemm(a, b, **ours), blas.zgemm(1, a, b, **theirs), np.complex64, k)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (160, 700, 150)])
def test_cgemm_over_several_blocks_and_without_reading_c(m, k, n):
    a, b, c = complex_(m, k), complex_(k, n), complex_(m, n)
    terms = k * k / 4  # added in order, the roundings grow with the running sum, and so in all with k itself
    close(sip.cgemm(a, b, c.copy(), beta=1), blas.zgemm(1, a, b, 1, c), np.complex64, terms)
    close(sip.cgemm(a, b, np.full_like(c, np.nan)), blas.zgemm(1, a, b), np.complex64, terms)


@pytest.mark.usefixtures("both_engines")
def test_batched_products():
    a, b = complex_(3, 5, 7), complex_(3, 7, 4)
    close(sip.cgemm_batched(a, b), a.astype(complex) @ b, np.complex64, 7)
    close(sip.interp_with_coeff(b, a), a.astype(complex) @ b, np.complex64, 7)
    a16, b16 = half(3, 5, 7), half(3, 7, 4)
    close_in_half(sip.hcgemm_batched(a16, b16), as_complex(a16) @ as_complex(b16))
    close_in_half(sip.interp_with_coeff(b16, a16), as_complex(a16) @ as_complex(b16))
    for trans, n, formula in [("N", 7, "bij,bj->bi"), ("T", 5, "bji,bj->bi"), ("C", 5, "bji,bj->bi")]:
        x, x16, op = complex_(3, n), half(3, n), np.conj if trans == "C" else np.asarray
        close(sip.cgemv_batched(a, x, trans=trans), np.einsum(formula, op(a), x, dtype=complex), np.complex64, n)
        close_in_half(
            sip.hcgemv_batched(a16, x16, trans=trans), np.einsum(formula, op(as_complex(a16)), as_complex(x16))
        )


def test_inverses():
    a, s = complex_(3, 4, 4) + 8 * np.eye(4, dtype="f4"), real(3, 4, 4) + 8 * np.eye(4, dtype="f4")
    a16, s16 = a[..., None].view(np.float32).astype(np.float16), s.astype(np.float16)
    close(sip.cmatinv_batched(a), scipy.linalg.solve(a.astype(complex), np.eye(4)), np.complex64)
    close(sip.smatinv_batched(s), scipy.linalg.solve(s.astype(float), np.eye(4)), np.float32)
    close_in_half(sip.hcmatinv_batched(a16), scipy.linalg.solve(as_complex(a16), np.eye(4)))
    close(sip.hsmatinv_batched(s16), scipy.linalg.solve(s16.astype(float), np.eye(4)), np.float16, 1e-6)


@pytest.mark.usefixtures("both_engines")
def test_elementwise_products_and_transposes():
    b, v = complex_(5, 37), complex_(5)
    for a in layouts(complex_(5, 37)):
        close(sip.colwise_mul(a, v), a * v[:, None].astype(complex), np.complex64)
        close(sip.complex_mat_dot(a, b), a * b.astype(complex), np.complex64)
        close(sip.mul(a, b), a * b.astype(complex), np.complex64)
        assert_same_bits(sip.swap_last2_axes(a), a.T)
    x, y, cube = half(37), half(74)[::2], complex_(2, 3, 20)
    close_in_half(sip.mul(x, y), as_complex(x) * as_complex(y))
    assert_same_bits(sip.swap_last2_axes(cube), cube.swapaxes(1, 2))


def dft(x, axes, sign):
    """By the definition, with no scaling."""
    for axis in axes:
        n = np.arange(x.shape[axis])
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ np.exp(sign * 2j * np.pi * np.outer(n, n) / n.size), -1, axis)
    return x


@pytest.mark.parametrize(("direction", "sign"), [("forward", -1), ("inverse", 1)])
@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [((7,), [0], {}), ((3, 12), [1], {}), ((8, 3), [0], {"vertical": True}), ((2, 4, 5), [1, 2], {"rank": 2}),
     ((3, 4, 6), [0, 1, 2], {"rank": 3})],
)  # fmt: skip
def test_transforms_are_unscaled_and_differ_only_in_sign(shape, axes, options, direction, sign):
    z, x, size, options = complex_(*shape), real(*shape), shape[axes[-1]], {"direction": direction, **options}
    close(sip.fft_c2c(z, **options), dft(z, axes, sign), np.complex64, z.size)
    parts = sip.fft_c2c_separated(z.real, z.imag, **options)
    close(parts[0] + np.complex64(1j) * parts[1], dft(z, axes, sign), np.complex64, z.size)
    close(sip.fft_r2c(x, **options), dft(x, axes, sign).take(range(size // 2 + 1), axes[-1]), np.complex64, x.size)
    spectrum = dft(x, axes, -sign)
    halved = spectrum.take(range(size // 2 + 1), axes[-1]).astype(np.complex64)
    result = sip.fft_c2r(halved, size if size % 2 else None, **options)
    close(result, dft(spectrum, axes, sign).real, np.float32, x.size**2)


def test_a_plan_can_be_used_again():
    plan = sip.FftPlan("c2c", (4, 6), direction="inverse", batch=2)
    for z in (complex_(2, 4, 6), complex_(2, 4, 6)):
        close(plan(z), dft(z, [1, 2], 1), np.complex64, 24)


@pytest.mark.parametrize(("size", "hop"), [(16, 4), (16, 16), (15, 4), (12, 5)])
def test_istft(size, hop):
    x, window = complex_(2, size, 9), np.hamming(size).astype(np.float32)
    tensors = torch.from_numpy(x.astype(complex)), torch.from_numpy(window.astype(float))
    expected = torch.istft(tensors[0], size, hop, window=tensors[1], onesided=False, return_complex=True)
    close(sip.istft(x, window, hop), expected.numpy(), np.complex64, size)


def test_shifts_are_numpys_with_the_names_exchanged():
    x = complex_(2, 5, 3)
    assert_same_bits(sip.fft_shift(x), np.roll(x, (3, 2), (1, 2)))
    assert_same_bits(sip.ifft_shift(x[0], 0.5), np.roll(x[0], (2, 1), (0, 1)) / 2)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (40, 5), (40, 8), (3, 8)])
@pytest.mark.usefixtures("both_engines")
def test_convolve(n, k):
    x, kernel, x16 = complex_(2, n), real(k), half(2, n)
    close(sip.convolve(x, kernel), [scipy.signal.convolve(row, kernel.astype(float), "same") for row in x], x.dtype, k)
    kernel = kernel.astype(np.float16)
    expected = np.array([scipy.signal.convolve(row, kernel.astype(float), "same") for row in as_complex(x16)])
    close_in_half(sip.convolve(x16, kernel), expected)


@pytest.mark.parametrize("taps", [2, 16])
@pytest.mark.usefixtures("both_engines")
def test_interpolation_by_sinc_with_either_form_of_table(taps):
    x, table = complex_(2, 30), real(9, taps)
    positions, rows = _random.integers(-2, 33, (2, 50), np.int32), _random.integers(0, 9, (2, 50), np.int16)
    padded = np.pad(x.astype(complex), [(0, 0), (20, 20)], "edge")
    expected = [
        [signal[20 + p - taps // 2 + 1 :][:taps] @ table[r] for p, r in zip(places, chosen, strict=True)]
        for signal, places, chosen in zip(padded, positions, rows, strict=True)
    ]
    expanded = np.zeros((4, 18, 2 * taps + 8), np.float32)
    for shift, part in itertools.product(range(4), range(2)):
        expanded[shift, part::2, 2 * shift + part :: 2][:, :taps] = table
    for form in (table, expanded, expanded.reshape(4, -1)):
        close(sip.interpolation_by_sinc(x, form, positions, rows), expected, np.complex64, taps)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("length", [1, 2, 9, 64])
def test_kaiser_window(length, periodic):
    expected = scipy.signal.windows.kaiser(length, 8.6, sym=not periodic)
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
        assert_same_bits(sip.kaiser_window(length, periodic, 8.6, dtype=dtype), expected.astype(dtype))


def fitting_arguments():
    """Arguments that each routine accepts."""
    x, z, s, a = real(4), complex_(4), real(4, 4), complex_(4, 4)
    cube, cube16 = complex_(2, 4, 4), half(2, 4, 4)
    table = {
        "sasum snrm2 isamax": [x], "scasum scnrm2 icamax": [z], "sdot scopy sswap": [x, x], "sscal": [2, x],
        "cdotu cdotc ccopy cswap mul": [z, z], "csscal cscal": [2, z], "caxpy": [2, z, z], "csrot": [z, z, 1, 0],
        "cgemv": [a, z, z], "cgerc": [2, z, z, a], "ssyr": [2, x, s], "ssyr2": [2, x, x, s], "strmv": [s, x],
        "ctrmv colwise_mul": [a, z], "cgemm": [a, a, a], "strmm": [s, s], "complex_mat_dot": [a, a],
        "cgemv_batched": [cube, a[:2]], "hcgemv_batched": [cube16, half(2, 4)], "hcgemm_batched": [cube16, cube16],
        "cgemm_batched interp_with_coeff": [cube, cube], "hcmatinv_batched": [cube16], "convolve": [a, x],
        "cmatinv_batched fft_shift ifft_shift swap_last2_axes": [cube], "smatinv_batched": [s[None]],
        "hsmatinv_batched": [s[None].astype(np.float16)], "istft": [cube, x, 2],
        "interpolation_by_sinc": [a, s, np.zeros((4, 4), np.int32), np.zeros((4, 4), np.int16)],
    }  # fmt: skip
    return [(name, arguments) for names, arguments in table.items() for name in names.split()]


@pytest.mark.parametrize(("name", "arguments"), fitting_arguments(), ids=lambda x: x if isinstance(x, str) else "")
def test_every_argument_is_checked_with_upstreams_codes(name, arguments):
    def refused(code, changed):
        with refusal(sip.SipError, f"{name}: ") as caught:
            getattr(sip, name)(*changed)
        assert caught.value.code == code and isinstance(caught.value, nputwin.InvalidInput)

    for position, x in enumerate(arguments):
        is_array = isinstance(x, np.ndarray)
        faults = [(100026, x.astype(np.complex128)), (100021, x[None, None])] if is_array else [(100000, "2")]
        for code, wrong in [*faults, (100000, None)][: 2 if name == "cgemv" or name == "cgemm" else 3]:
            refused(code, [*arguments[:position], wrong, *arguments[position + 1 :]])
    arrays = (x[tuple(slice(0) if n == 4 else slice(None) for n in x.shape)] if np.ndim(x) else x for x in arguments)
    refused(100000, list(arrays))


X, Z, A, S = real(4), complex_(4), complex_(4, 4), real(4, 4)


@pytest.mark.parametrize(
    ("call", "code", "fragments"),
    [
        (lambda: sip.sdot(X, X[:3]), 100021, ["x [n], y [n]", "x [4], y [3]"]),
        (lambda: sip.sdot(X, [1.0] * 4), 100026, ["y must be float32, not float64"]),
        (lambda: sip.cgemm(A, A[:, :3], transb="T"), 100021, ["b [n, k]", "b [4, 3]"]),
        (lambda: sip.hcgemm_batched(*[np.ones((1, 3, 3, 3), "f2")] * 2), 100021, ["[b, m, k, 2]"]),
        (lambda: sip.ssyr(1, X, real(4, 5)), 100021, ["a [n, n]"]),
        (lambda: sip.sscal(2, np.broadcast_to(X, 4)), 100000, ["x is updated in place"]),
        (lambda: sip.sscal(2, X.astype(">f4")), 100000, ["byte order"]),
        (lambda: sip.sscal(2, list(X)), 100000, ["writable array"]),
        (lambda: sip.csscal(1j, Z), 100000, ["alpha must be a real number"]),
        (lambda: sip.cgemv(A, Z, trans="H"), 100000, ["trans must be 'N', 'T' or 'C', not 'H'"]),
        (lambda: sip.cgemm(A, A, beta=1), 100000, ["beta must be 0", "no c"]),
        (lambda: sip.strmv(S, X, uplo="F"), 100000, ["uplo"]),
        (lambda: sip.strmm(S, S, diag="U"), 100000, ["diag must be 'N'"]),
        (lambda: sip.cmatinv_batched(np.ones((1, 2, 2), "c8")), 100000, ["singular"]),
        (lambda: sip.fft_c2c(X), 100000, ["fft_c2c: x must be complex64[4], not float32[4]"]),
        (lambda: sip.fft_c2c(Z, rank=2), 100000, ["2 or 3 axes"]),
        (lambda: sip.fft_c2c(A, rank=2, vertical=True), 100000, ["rank must be 1"]),
        (lambda: sip.fft_r2c(X, direction="back"), 100000, ["direction"]),
        (lambda: sip.fft_r2c(X[:0]), 100000, ["size must be a positive integer"]),
        (lambda: sip.fft_c2r(Z, 9), 100000, ["complex64[5], not complex64[4]"]),
        (lambda: sip.fft_c2c_separated(X, X[:2]), 100000, ["imag must be float32[4]"]),
        (lambda: sip.FftPlan("c2c", 4, batch=3)(A), 100000, ["complex64[3, 4]"]),
        (lambda: sip.FftPlan("c2c", 4)(Z, Z), 100000, ["2 arrays"]),
        (lambda: sip.FftPlan("stft", 4), 100000, ["kind"]),
        (lambda: sip.istft(A[None], X, 5), 100000, ["hop must be at most"]),
        (lambda: sip.istft(A[None], np.float32([0, 1, 1, 1]), 4), 100000, ["no weight"]),
        (lambda: sip.interpolation_by_sinc(A, S, np.ones((4, 1), "i4"), np.full((4, 1), 4, "i2")), 100000, ["holds 4"]),
        (
            lambda: sip.interpolation_by_sinc(A, np.ones((4, 48), "f4"), np.ones((4, 1), "i4"), np.ones((4, 1), "i2")),
            100000,
            ["[4, 48]", "expansion"],
        ),
        (
            lambda: sip.interpolation_by_sinc(A, S[:, :3], np.ones((4, 1), "i4"), np.ones((4, 1), "i2")),
            100000,
            ["even"],
        ),
        (lambda: sip.kaiser_window(0), 100000, ["length"]),
        (lambda: sip.kaiser_window(4, dtype=np.float64), 100026, ["dtype"]),
    ],
)
def test_a_refusal_says_what_was_wrong(call, code, fragments):
    with refusal(sip.SipError, *fragments) as caught:
        call()
    assert caught.value.code == code


def test_the_example_finds_its_echo(capsys):
    runpy.run_module("sip_radar")
    assert capsys.readouterr().out == "an echo after 300 samples, from 20 degrees\n"
