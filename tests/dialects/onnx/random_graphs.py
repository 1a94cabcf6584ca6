"""Seeded random ONNX graphs, with the outputs that ONNX Runtime gives.

ONNX Runtime runs each node as it is added, so it rounds after every one, as the model says. Where it has no kernel
for a type, it runs the node in a wider one. Sums take only values that add exactly in any order, and an approximate
result is only moved afterwards, so nearly every output must be equal and not merely close.
"""

import contextlib
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from tests.dialects.onnx.peer import peer_session

FLOATS = [np.dtype(x) for x in ("float32", "float16", "float64", ml_dtypes.bfloat16)]
SIGNED, UNSIGNED = ([np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8)] for kind in "iu")
BOOL = [np.dtype(bool)]
NUMBERS = FLOATS + SIGNED + UNSIGNED
LARGE = FLOATS + SIGNED[2:] + UNSIGNED[2:]
STORED = [np.dtype(x) for x in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)]
"""Types that can only be cast and moved."""
ALL = NUMBERS + BOOL
EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 17, 33]


class Unsuitable(Exception):
    """The step cannot be taken with the values at hand."""


class Value(NamedTuple):
    name: str
    array: np.ndarray
    is_exact: bool = True

    @property
    def is_small(self):
        """Whether these are quarters up to 32, whose sums and sums of products float32 holds exactly."""
        quarters = 4 * self.array.astype(float)
        return bool(np.all((quarters == np.round(quarters)) & (abs(quarters) <= 128)))


def model_of(nodes, inputs, outputs, constants=()):
    graph = helper.make_graph(nodes, "g", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


def declaration(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def by_onnxruntime(op_type, arrays, attributes):
    feed = {f"x{number}": x for number, x in enumerate(arrays)}
    node = helper.make_node(op_type, list(feed), ["y"], **attributes)
    model = model_of([node], [declaration(name, x.dtype, x.shape) for name, x in feed.items()], ["y"])
    return peer_session(model).run(None, feed)[0]


def widened(array):
    if array.dtype == np.uint64 and array.max(initial=0) >> 63:
        raise Unsuitable
    is_narrow_float = array.dtype.kind not in "iub" and array.itemsize < 4
    return array.astype(np.float32 if is_narrow_float else np.int64 if array.dtype.kind in "iu" else array.dtype)


class RandomGraph:
    def __init__(self, seed, steps=12):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.extents = EXTENTS + [0, 0] * (seed % 4 == 0)
        self.nodes, self.inputs, self.constants, self.feed, self.values = [], [], [], {}, []
        shape = self.random.choices(self.extents, k=self.random.choice([0, 1, 2, 2, 3, 3, 4]))
        shape = shape if np.prod(shape) < 5000 else shape[:2]
        self.values.append(self.source(ALL[seed % len(ALL)], shape, may_be_constant=False))
        recipes = [self.unary, self.approximate, self.binary, self.binary, self.where, self.cast, self.reduce]
        recipes += [self.reduce, self.matmul, self.transpose, self.reshape, self.slice, self.expand, self.concat]
        recipes += [self.gather]
        while len(self.nodes) < steps:
            with contextlib.suppress(Unsuitable):
                self.random.choice(recipes)()
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [x for x in self.values if x.name not in read or self.random.random() < 0.1]
        inputs, constants = ([x for x in listed if x.name in read] for listed in (self.inputs, self.constants))
        self.feed = {x.name: self.feed[x.name] for x in inputs}
        self.model = model_of(self.nodes, inputs, [x.name for x in self.outputs], constants)

    def given(self, array, may_be_constant=True):
        """A new constant, or an input whose extents are fixed, named or unknown."""
        name = f"in{len(self.inputs) + len(self.constants)}"
        if may_be_constant and self.random.random() < 0.5:
            self.constants.append(numpy_helper.from_array(array, name))
        else:
            shape = [self.random.choice([n, f"n{n}", None]) for n in array.shape]
            self.inputs.append(declaration(name, array.dtype, shape))
            self.feed[name] = array
        return Value(name, array)

    def source(self, dtype, shape, may_be_constant=True):
        if np.prod(shape) > 20_000:
            raise Unsuitable
        least, most = (0, 2) if dtype in BOOL else (0, 12) if dtype in UNSIGNED else (-12, 12)
        numbers = self.numbers.integers(least, most, shape) / (4 if dtype in FLOATS + STORED else 1)
        return self.given(np.asarray(numbers).astype(dtype), may_be_constant)

    def integers(self, numbers):
        return self.given(np.array(numbers, np.int64))

    def pick(self, dtypes=ALL, rank=0, small=False, moved=False):
        """One of the latest values that suit, so that chains grow long."""
        found = [x for x in self.values if x.array.dtype in dtypes and x.array.ndim >= rank]
        found = [x for x in found if moved or (x.is_exact and np.isfinite(x.array.astype(float)).all())]
        found = [x for x in found if not small or x.is_small]
        if not found:
            raise Unsuitable
        return self.random.choice(found[-3:])

    def partner(self, dtype, shape):
        """A value that broadcasts with this shape."""
        if self.random.random() < 0.4:
            with contextlib.suppress(ValueError, Unsuitable):
                other = self.pick([dtype])
                if np.prod(np.broadcast_shapes(shape, other.array.shape)) < 20_000:
                    return other
        return self.source(dtype, self.broadcastable(shape))

    def broadcastable(self, shape):
        grown = [self.random.choice(self.extents[:7]) if n == 1 else self.random.choice([n, n, 1]) for n in (1, *shape)]
        return grown[self.random.randint(len(shape) >= 4, len(grown)) :]

    def axis(self, x):
        return self.random.randrange(-x.array.ndim, x.array.ndim)

    def add(self, op_type, *operands, dtype=None, is_exact=True, **attributes):
        arrays, dtype = [x.array for x in operands], dtype or operands[0].array.dtype
        result, is_native = None, all(x in ALL and x != ml_dtypes.bfloat16 for x in (dtype, *(x.dtype for x in arrays)))
        with contextlib.suppress(NoKernel):
            result = by_onnxruntime(op_type, arrays, attributes) if is_native else None
        if result is None:
            wide = attributes | ({"to": helper.TensorProto.DOUBLE} if op_type == "Cast" else {})
            try:
                result = by_onnxruntime(op_type, list(map(widened, arrays)), wide).astype(dtype)
            except NoKernel:
                raise Unsuitable from None
        if result.size > 40_000:
            raise Unsuitable
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, [x.name for x in operands], [name], **attributes))
        self.values.append(Value(name, result, is_exact and all(x.is_exact for x in operands)))

    def unary(self):
        choices = [("Abs", NUMBERS), ("Neg", FLOATS + SIGNED), ("Relu", FLOATS + SIGNED), ("Not", BOOL)]
        choices += [("BitwiseNot", SIGNED + UNSIGNED), ("Floor", FLOATS), ("Ceil", FLOATS), ("Round", FLOATS)]
        op_type, dtypes = self.random.choice(choices)
        self.add(op_type, self.pick(dtypes))

    def approximate(self):
        op_type = self.random.choice(["Exp", "Tanh", "Sigmoid", "Erf", "Sqrt", "Softmax", "LogSoftmax"])
        x = self.pick(FLOATS, rank="oftmax" in op_type, small=True)
        self.add(op_type, x, is_exact=False, **({"axis": self.axis(x)} if "oftmax" in op_type else {}))

    def binary(self):
        a = self.pick()
        b, tests = self.partner(a.array.dtype, a.array.shape), ["Equal", "Less", "GreaterOrEqual"]
        names = ["Add", "Add", "Sub", "Mul", "Max", "Min", *tests, *["Div"] * bool(b.array.all())]
        if a.array.dtype.kind in "iu":
            names += ["BitwiseAnd", "BitwiseXor", *["Mod"] * bool(b.array.all())]
        op_type = self.random.choice(["And", "Or", "Xor"] if a.array.dtype in BOOL else names)
        if op_type in ("Div", "Mod") and a.array.dtype in SIGNED and not (a.is_small and b.is_small):
            raise Unsuitable  # the least integer over -1 would end ONNX Runtime's process
        operands = (a, b) if op_type in ("Div", "Mod") else self.random.sample([a, b], 2)
        self.add(op_type, *operands, dtype=BOOL[0] if op_type in tests else None)

    def where(self):
        x = self.pick(NUMBERS)
        y = self.partner(x.array.dtype, x.array.shape)
        condition = self.partner(BOOL[0], np.broadcast_shapes(x.array.shape, y.array.shape))
        self.add("Where", condition, x, y, dtype=x.array.dtype)

    def cast(self):
        x, dtype = self.pick(ALL + STORED, small=True), self.random.choice(ALL + FLOATS + STORED)
        if dtype in UNSIGNED and (x.array.astype(float) < 0).any():
            raise Unsuitable
        self.add("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reduce(self):
        op_type = self.random.choice(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ArgMax", "CumSum"])
        x = self.pick(FLOATS if op_type == "ReduceMean" else LARGE, rank=1, small=True)
        axes = self.random.sample(range(x.array.ndim), self.random.randint(1, x.array.ndim))
        keepdims = self.random.randrange(2)
        if op_type != "ReduceSum" and not all(x.array.shape[axis] for axis in axes):
            raise Unsuitable
        if op_type == "ArgMax":
            last = self.random.randrange(2)
            self.add(op_type, x, dtype=SIGNED[3], axis=axes[0], keepdims=keepdims, select_last_index=last)
        elif op_type == "CumSum":
            self.add(op_type, x, self.integers(axes[0]), reverse=keepdims, exclusive=self.random.randrange(2))
        else:
            self.add(op_type, x, self.integers(axes), is_exact=op_type != "ReduceMean", keepdims=keepdims)

    def matmul(self):
        a = self.pick(LARGE, rank=1, small=True)
        if a.array.shape[-1] > 1000 or (a.array.dtype not in FLOATS and not a.array.size):
            raise Unsuitable  # ONNX Runtime fails on some empty products of integers
        batch = [self.random.choice([n, 1]) for n in a.array.shape[:-2]] if self.random.random() < 0.5 else []
        shape = [*batch, a.array.shape[-1], self.random.choice(self.extents)]
        self.add("MatMul", a, self.source(a.array.dtype, shape))

    def transpose(self):
        x = self.pick(ALL + STORED, rank=2, moved=True)
        self.add("Transpose", x, perm=self.random.sample(range(x.array.ndim), x.array.ndim))

    def reshape(self):
        x = self.pick(ALL + STORED, moved=True)
        shape = self.random.sample(x.array.shape, x.array.ndim)
        start = self.random.randint(0, len(shape))
        merged = shape[start : start + self.random.randint(len(shape) >= 4, 2)]
        shape[start : start + len(merged)] = [-1 if x.array.size else np.prod(merged)]
        self.add("Reshape", x, self.integers(shape), allowzero=int(not x.array.size))

    def slice(self):
        x = self.pick(rank=1, moved=True)
        axis, step = self.axis(x), self.random.choice([1, 1, 2, 3, -1, -2])
        bounds = [self.random.choice([0, 0, 1, -x.array.shape[axis] + 1]), self.random.choice([-1, 2**40, 2**40, 5])]
        start, end = bounds if step > 0 else (bounds[1], self.random.choice([-(2**40), 0]))
        self.add("Slice", x, *(self.integers([n]) for n in (start, end, axis, step)))

    def expand(self):
        x = self.pick(moved=True)
        self.add("Expand", x, self.integers(self.broadcastable(x.array.shape)))

    def concat(self):
        x = self.pick(rank=1, moved=True)
        axis, shape = self.axis(x), list(x.array.shape)
        shape[axis] = self.random.choice(self.extents)
        other = x if self.random.random() < 0.3 else self.source(x.array.dtype, shape)
        self.add("Concat", *self.random.sample([x, other], 2), axis=axis)

    def gather(self):
        x = self.pick(rank=1, moved=True)
        axis = self.axis(x)
        if not (length := x.array.shape[axis]):
            raise Unsuitable
        shape = self.random.choices(self.extents[:8], k=self.random.randrange(3 if x.array.ndim < 4 else 2))
        self.add("Gather", x, self.integers(self.numbers.integers(-length, length, shape)), axis=axis)
