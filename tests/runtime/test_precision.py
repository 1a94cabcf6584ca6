"""A device's precision holds after every source node, wherever the node is."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch

import nputwin
from tests.support import assert_same_bits, parse, refusal
from tests.tosa.writer import Block

X = np.float32([300, 0.1, -2])
BODY = "(int64 i, bool go, float[3] v) => (bool again, float[3] w) { again = Identity(go) [square] w = Mul(v, v) }"


def in_a_function():
    model = parse("(float[3] x) => (y) { [square] y = test.Square(x) }")
    function = '<domain: "test", opset_import: ["" : 18]> Square (v) => (w) { w = Mul(v, v) }'
    model.functions.append(onnx.parser.parse_function(function))
    return model


def in_tosa():
    block = Block()
    x = block.input(X)
    return block.returning(block.op("MUL", [x, x, np.int8([0])], "FP32", [3])).serialise()


PLACES = {
    "top": lambda: parse("(float[3] x) => (y) { [square] y = Mul(x, x) }"),
    "if": lambda: parse(
        """(float[3] x) => (y) {
            top = ReduceMax<keepdims = 0>(x) go = Greater(top, zero)
            y = If(go) <then_branch = a () => (float[3] p) { [square] p = Mul(x, x) },
                        else_branch = b () => (float[3] q) { q = Neg(x) }>
        }""",
        zero=np.float32(0),
    ),
    "loop": lambda: parse(f"(float[3] x) => (y) {{ y = Loop(one, , x) <body = body {BODY}> }}", one=np.int64(1)),
    "function": in_a_function,
    "tosa": in_tosa,
}


def run(place, **options):
    session = nputwin.InferenceSession(PLACES[place](), **options)
    return session.run(None, {session.get_inputs()[0].name: X})[0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_square_is_what_pytorch_gives_in_that_type(place, dtype, engine):
    narrow = torch.from_numpy(X).to(dtype)
    found = run(place, precision=str(dtype).removeprefix("torch."), engine=engine)
    assert_same_bits(found, (narrow * narrow).float().numpy())
    assert np.isinf(found[0]) == (dtype is torch.float16)


@pytest.mark.parametrize("place", PLACES)
def test_a_saturating_device_gives_its_largest_number(place, engine):
    assert run(place, precision="float16", saturate=True, engine=engine)[0] == 65504


@pytest.mark.parametrize("place", ["top", "if"])
def test_a_kept_node_stays_in_float32(place, engine):
    assert_same_bits(run(place, precision="float16", keep=["square"], engine=engine), X * X)


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"precision": "int8"}, ["precision", "'float16'", "'int8'"]),
        ({"keep": ["square"]}, ["keep", "precision"]),
        ({"precision": "float16", "keep": "square"}, ["keep", "list"]),
        ({"precision": "float16", "keep": ["cube"]}, ["'cube'", "no such node"]),
    ],
)
def test_wrong_options_are_named(options, fragments):
    with refusal(nputwin.InvalidInput, *fragments):
        run("top", **options)
