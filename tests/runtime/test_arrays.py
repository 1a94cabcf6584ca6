"""Inputs as other libraries leave them: any strides, alignment, byte order or protection."""

import mmap
import tempfile

import ml_dtypes
import numpy as np
import pytest
import torch

import nputwin
from tests.support import assert_same_bits, one_node, parse, refusal


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def big_endian(x):
    return x.astype(x.dtype.newbyteorder(">"))


def in_a_record(x):
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def on_read_only_pages(x):
    """A write would end the process."""
    with tempfile.TemporaryFile() as file:
        file.write(x.tobytes())
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), x.dtype).reshape(x.shape)


LAYOUTS = {
    "columns first": lambda x: x.T.copy().T,
    "every other": lambda x: np.stack([x, x], -1)[..., 0],
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "big-endian": big_endian,
    "unaligned and big-endian": lambda x: unaligned(big_endian(x)),
    "in a record": in_a_record,
    "read-only": on_read_only_pages,
}
every_layout = pytest.mark.parametrize("lay_out", LAYOUTS.values(), ids=LAYOUTS)


@every_layout
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int64, np.complex64])
def test_a_kernel_reads_any_layout(lay_out, dtype, engine):
    x = np.arange(1, 106).reshape(5, 21).astype(dtype)
    session = nputwin.InferenceSession(one_node("Transpose", {"x": x})[0], engine=engine)
    for given in (lay_out(x), x, x, x, lay_out(x), lay_out(x)):  # a run like the last takes a shorter path
        assert_same_bits(session.run(None, {"x": given})[0], x.T)


@every_layout
def test_shapes_sequences_eager_nodes_and_unchanged_outputs_read_any_layout(lay_out, engine):
    text = """(float[n, m] x, int64[2] shape, seq(float[?, ?]) parts) => (x, folded, places, joined, scattered) {
        folded = Reshape(x, shape)  places = NonZero(x)  joined = ConcatFromSequence<axis = 0>(parts)
        scattered = ScatterND(x, corner, minus) }"""
    session = nputwin.InferenceSession(parse(text, corner=[[0, 0]], minus=np.float32([-1])), engine=engine)
    x = np.arange(12, dtype=np.float32).reshape(3, 4) % 5
    feed = {"x": lay_out(x), "shape": lay_out(np.array([2, 6], np.int64)), "parts": [lay_out(x), x]}
    expected = [x, x.reshape(2, 6), np.argwhere(x).T, np.vstack([x, x]), np.float32([-1, *x.flat[1:]]).reshape(3, 4)]
    for actual, wanted in zip(session.run(None, feed), expected, strict=True):
        assert_same_bits(actual, wanted)
        assert actual.flags.writeable
    assert np.array_equal(feed["x"], x)


@pytest.mark.parametrize("name", ["columns first", "backwards", "in a record"])
def test_out_may_have_any_layout(name, engine):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    out = LAYOUTS[name](x)
    nputwin.InferenceSession(one_node("Neg", {"x": x})[0], engine=engine).run(None, {"x": x}, out={"y0": out})
    assert_same_bits(out, -x)


def test_two_outputs_may_be_columns_of_one_array_but_share_no_element(engine):
    session = nputwin.InferenceSession(parse("(float[3] x) => (a, b) { a = Neg(x) b = Abs(x) }"), engine=engine)
    feed, both = {"x": np.float32([1, -2, 3])}, np.zeros((3, 2), np.float32)
    session.run(None, feed, out={"a": both[:, 0], "b": both[:, 1]})
    assert both.T.tolist() == [[-1, 2, -3], [1, 2, 3]]
    for second in (both.ravel()[:3], both.ravel()[2:5]):
        with refusal(nputwin.InvalidInput, "out['a']", "out['b']", "share memory"):
            session.run(None, feed, out={"a": both.ravel()[:3], "b": second})


def test_out_may_be_a_torch_tensor(engine):
    x = np.float32([1, 2, 3])
    out = torch.zeros(3)
    nputwin.InferenceSession(one_node("Neg", {"x": x})[0], engine=engine).run(None, {"x": x}, out={"y0": out})
    assert out.tolist() == [-1, -2, -3]


def test_a_torch_view_that_defers_a_sign_is_refused():
    conjugate = torch.tensor([1 + 2j, 3 - 4j], dtype=torch.complex64).conj()
    for view, fragment in ((conjugate, "conjugate"), (conjugate.imag, "resolve_neg")):
        values = view.resolve_conj().resolve_neg().numpy()
        session = nputwin.InferenceSession(one_node("Identity", {"x": values})[0])
        with refusal(nputwin.InvalidInput, "input 'x'", fragment):
            session.run(None, {"x": view})


def test_any_nonzero_byte_is_true(engine):
    """NumPy reads such bools as True, and a view of a uint8 mask makes them."""
    text = """(bool[n] a, bool[n] b) => (both, opposite, numbers) {
        both = And(a, b)  opposite = Not(a)  numbers = Cast<to = 6>(a) }"""
    a, b = np.uint8([0, 1, 2, 255] * 20).view(bool), np.ones(80, bool)
    found = nputwin.InferenceSession(parse(text), engine=engine).run(None, {"a": a, "b": b})
    assert [x.tolist() for x in found] == [(a & b).tolist(), (~a).tolist(), a.astype(np.int32).tolist()]
