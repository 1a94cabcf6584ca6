"""A transformer layer whose linear layers are MXFP, in the operators that ExecuTorch writes for them."""

import numpy as np

from nputwin.dialects.tosa.tensors import HELD_AS
from tests.tosa.writer import Block

_ZERO, _NO_SHIFT = np.zeros(1, np.float32), np.zeros(1, np.int8)


class _Layer(Block):
    def __init__(self, element):
        super().__init__()
        self.element, self.random = element, np.random.default_rng(0)

    def same(self, op, x, *others, **attributes):
        return self.op(op, [x, *others, *[_NO_SHIFT] * (op == "MUL")], "FP32", self.shape_of(x), **attributes)

    def reduced(self, op, x, **attributes):
        return self.op(op, [x], "FP32", [*self.shape_of(x)[:2], 1], axis=2, **attributes)

    def moved(self, x, shape, order=(1, 0, 2)):
        x = self.op("RESHAPE", [x, shape], "FP32", shape)
        return self.op("TRANSPOSE", [x], "FP32", [shape[axis] for axis in order], perms=list(order))

    def stored(self, element, shape, data):
        return self.add("CONST", [], [self.tensor(element, shape, data=data.tobytes())])[0]

    def linear(self, x, columns):
        _, rows, depth = shape = self.shape_of(x)
        parts = [self.tensor(self.element, shape), self.tensor("FP8UE8M0", [1, rows, depth // 32])]
        self.add("CAST_TO_BLOCK_SCALED", [x], [*parts], block_size=32)
        codes = self.random.integers(0, 256, columns * depth * HELD_AS[self.element].bits // 8, np.uint8)
        codes &= 0xBF if HELD_AS[self.element].bits == 8 else 0xFF  # which leaves out NaN and infinity
        exponent = 126 - int(np.log2(depth)) // 2 - (HELD_AS[self.element].bits < 8)
        scales = self.random.integers(exponent - 1, exponent + 1, columns * depth // 32, np.uint8)
        parts += [self.stored(self.element, [1, columns, depth], codes)]
        parts += [self.stored("FP8UE8M0", [1, columns, depth // 32], scales)]
        return self.op("MATMUL_T_BLOCK_SCALED", parts, "FP32", [1, rows, columns], block_size=32)

    def normalised(self, x):
        total = self.reduced("REDUCE_SUM", self.same("MUL", x, x))
        mean = self.same("MUL", total, np.full((1, 1, 1), 1 / self.shape_of(x)[2], np.float32))
        return self.same("MUL", x, self.same("RSQRT", mean))

    def attention(self, x):
        _, rows, width = self.shape_of(x)
        heads = width // 64
        q, k, v = (self.moved(self.linear(x, width), [rows, heads, 64], x_) for x_ in ((1, 0, 2), (1, 2, 0), (1, 0, 2)))
        scores = self.op("MATMUL", [q, k, _ZERO, _ZERO], "FP32", [heads, rows, rows])
        scores = self.same("MUL", scores, np.full((1, 1, 1), 1 / 8, np.float32))
        weights = self.same("EXP", self.same("SUB", scores, self.reduced("REDUCE_MAX", scores, nan_mode="PROPAGATE")))
        weights = self.same("MUL", weights, self.same("RECIPROCAL", self.reduced("REDUCE_SUM", weights)))
        y = self.moved(self.op("MATMUL", [weights, v, _ZERO, _ZERO], "FP32", [heads, rows, 64]), [heads, rows, 64])
        return self.linear(self.op("RESHAPE", [y, [1, rows, width]], "FP32", [1, rows, width]), width)


def mxfp_layer(element, rows, width):
    layer = _Layer(element)
    x = layer.input(layer.random.standard_normal((1, rows, width), np.float32))
    x = layer.same("ADD", x, layer.attention(layer.normalised(x)))
    hidden = layer.linear(layer.normalised(x), 4 * width)
    return layer.returning(
        layer.same("ADD", x, layer.linear(layer.same("MUL", hidden, layer.same("SIGMOID", hidden)), width))
    )
