"""The element types and ranks that TOSA 1.0 allows each operator.

A signature lists the inputs, then the outputs. A letter stands for a column of the rows that follow, and the last
column is `acc_type` where the operator has one. After a slash comes the rank, `+` for any but 0, or `one` for the
shape [1]. A last input that ends in `*` repeats.
"""

from nputwin.dialects.tosa.rules import TosaNode
from nputwin.dialects.tosa.tensors import Declared
from nputwin.errors import InvalidModel

_FLOATS, _FP8, _INTS = ["FP16", "BF16", "FP32"], ["FP8E4M3", "FP8E5M2"], ["INT8", "INT16", "INT32"]
_NUMBERS, _MOVED = ["INT32", *_FLOATS], ["BOOL", *_INTS, *_FP8, *_FLOATS]
_POOLED, _STORED = ["INT8", "INT16", *_FP8, *_FLOATS], [*_MOVED, "INT4", "INT48"]


def _pairs(first: list[str], second: list[str]) -> list[str]:
    return [f"{a} {b}" for a in first for b in second]


def _twice(names: list[str]) -> list[str]:
    return [f"{name} {name}" for name in names]


_FLOAT_SUMS = [*_pairs([*_FP8, "FP16"], ["FP16"]), *_pairs(_FLOATS, ["FP32"])]
_CONVOLUTIONS = [
    *("INT8 INT8 INT32 INT32", "INT8 INT4 INT32 INT32", "INT16 INT8 INT48 INT48"),
    *(f"{name} {name} FP16 FP16" for name in (*_FP8, "FP16")),
    *(f"{name} {name} {name} FP32" for name in _FLOATS),
]
_CASTS = [
    *_pairs(["BOOL", *_FLOATS], _INTS),
    *(pair for pair in _pairs(_INTS, ["BOOL", *_INTS, *_FLOATS]) if pair not in _twice(_INTS)),
    *_pairs(_FP8, _FLOATS),
    *_pairs(_FLOATS, _FP8),
    *("FP16 FP32", "BF16 FP32", "FP32 FP16", "FP32 BF16"),
]

_TABLE = [
    ("ARGMAX", "A/+ > INT32", _POOLED),
    ("AVG_POOL2D", "A/4 A/one A/one > A/4", ["INT8 INT32", "INT16 INT32", *_FLOAT_SUMS]),
    ("MAX_POOL2D", "A/4 > A/4", _POOLED),
    ("CONV2D DEPTHWISE_CONV2D TRANSPOSE_CONV2D", "A/4 B/4 C/1 A/one B/one > C/4", _CONVOLUTIONS),
    ("CONV3D", "A/5 B/5 C/1 A/one B/one > C/5", _CONVOLUTIONS),
    ("MATMUL", "A/3 A/3 A/one A/one > B/3", ["INT8 INT32", "INT16 INT48", *_FLOAT_SUMS]),
    ("FFT2D", "A/3 A/3 > A/3 A/3", ["FP32"]),
    ("RFFT2D", "A/3 > A/3 A/3", ["FP32"]),
    ("CLAMP", "A > A", ["INT8", "INT16", *_FLOATS]),
    ("ERF SIGMOID TANH CEIL COS EXP FLOOR LOG RECIPROCAL RSQRT SIN", "A > A", _FLOATS),
    ("ABS", "A > A", _NUMBERS),
    ("BITWISE_NOT", "A > A", _INTS),
    ("CLZ", "A > A", ["INT32"]),
    ("LOGICAL_NOT", "A > A", ["BOOL"]),
    ("NEGATE", "A A/one A/one > A", _INTS + _FLOATS),
    ("ADD SUB MAXIMUM MINIMUM", "A A > A", _NUMBERS),
    ("BITWISE_AND BITWISE_OR BITWISE_XOR", "A A > A", _INTS),
    ("ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT", "A A > A", _INTS),
    ("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", "A A > A", ["BOOL"]),
    ("INTDIV", "A A > A", ["INT32"]),
    ("POW", "A A > A", _FLOATS),
    ("MUL", "A A INT8/one > B", _pairs(_INTS, ["INT32"]) + _twice(_FLOATS)),
    ("TABLE", "A A/1 > B", ["INT8 INT8", "INT16 INT32"]),
    ("SELECT", "BOOL A A > A", ["BOOL", *_INTS, *_FLOATS]),
    ("EQUAL GREATER GREATER_EQUAL", "A A > BOOL", _NUMBERS),
    ("REDUCE_ALL REDUCE_ANY", "A/+ > A", ["BOOL"]),
    ("REDUCE_MAX REDUCE_MIN", "A/+ > A", _INTS + _FLOATS),
    ("REDUCE_PRODUCT", "A/+ > A", _FLOATS),
    ("REDUCE_SUM", "A/+ > A", _NUMBERS),
    ("CONCAT", "A/+* > A", _MOVED),
    ("PAD", "A/+ SHAPE A/one > A", _MOVED),
    ("RESHAPE", "A SHAPE > A", _MOVED),
    ("REVERSE TRANSPOSE", "A/+ > A", _MOVED),
    ("SLICE", "A/+ SHAPE SHAPE > A", _MOVED),
    ("TILE", "A/+ SHAPE > A", _MOVED),
    ("GATHER", "A/3 INT32/2 > A/3", _INTS + _FP8 + _FLOATS),
    ("SCATTER", "A/3 INT32/2 A/3 > A/3", _INTS + _FP8 + _FLOATS),
    ("RESIZE", "A/4 SHAPE SHAPE SHAPE > B/4", ["INT8 INT32", "INT16 INT48", *_twice(["INT8", "INT16", *_FLOATS])]),
    ("CAST", "A > B", _CASTS),
    ("RESCALE", "A C/1 INT8/1 A/one B/one > B", _pairs(_pairs([*_INTS, "INT48"], _INTS), ["INT16", "INT32"])),
    ("IDENTITY VARIABLE_READ VARIABLE_WRITE", "A > A", _STORED),
    ("CONST VARIABLE", "> A", _STORED),
    ("CONST_SHAPE", "> A", ["SHAPE"]),
]
_SIGNATURES = {name: (signature, rows) for names, signature, rows in _TABLE for name in names.split()}
_COLUMNS = ("A", "B", "C")


def check_signature(node: TosaNode) -> None:
    """Operators that take lists of any tensors have no signature."""
    if node.op_type not in _SIGNATURES:
        return
    signature, rows = _SIGNATURES[node.op_type]
    inputs, outputs = (side.split() for side in signature.split(">"))
    if inputs and inputs[-1].endswith("*"):
        inputs = [inputs[-1].removesuffix("*")] * max(len(node.inputs), 1)
    elements = []
    for role, patterns, names, types in (
        ("input", inputs, node.inputs, node.input_types),
        ("output", outputs, node.outputs, node.output_types),
    ):
        if len(patterns) != len(names):
            raise InvalidModel(f"must have {len(patterns)} {role}{'s' * (len(patterns) != 1)}, not {len(names)}")
        for pattern, name, declared in zip(patterns, names, types, strict=True):
            element, _, rank = pattern.partition("/")
            _check_rank(rank, declared, f"{role} {name!r}")
            elements.append(element)

    accumulator = [node.attributes["acc_type"]] if "acc_type" in node.attributes else []
    found = [x.element for x in (*node.input_types, *node.output_types)] + accumulator
    allowed = [
        [row[_COLUMNS.index(x)] if x in _COLUMNS else x for x in elements] + row[-1:] * len(accumulator)
        for row in map(str.split, rows)
    ]
    if found not in allowed:

        def shown(types: list[str]) -> str:
            sides = ", ".join(types[: len(inputs)]), ", ".join(types[len(inputs) : len(elements)])
            return "({}) to {}".format(*sides) + f" with acc_type {types[-1]}" * len(accumulator)

        nearest = max(allowed, key=lambda row: sum(map(str.__eq__, row, found)))
        raise InvalidModel(f"TOSA 1.0 does not define it for {shown(found)}; the nearest is {shown(nearest)}")


def _check_rank(rank: str, declared: Declared, role: str) -> None:
    if rank == "one" and declared.shape != (1,):
        raise InvalidModel(f"{role} must have the shape [1], but is {declared}")
    if (rank == "+" and not declared.shape) or (rank.isdigit() and len(declared.shape) != int(rank)):
        raise InvalidModel(f"{role} must have rank {rank.replace('+', '1 or more')}, but is {declared}")
