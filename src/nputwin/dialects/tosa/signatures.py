"""The element types and ranks that TOSA allows each operator.

A signature lists the inputs, then the outputs. A letter stands for a column of the rows that follow, and the last
column is `acc_type` where the operator has one. A small letter is that column's zero point. After a slash comes the
rank, `+` for any but 0, or `one` for the shape [1]. A last input that ends in `*` repeats.
"""

from collections.abc import Sequence
from functools import lru_cache

from nputwin.dialects.tosa.rules import TosaNode
from nputwin.dialects.tosa.tensors import MX_ELEMENTS, Declared
from nputwin.errors import InvalidModel

_FLOATS, _FP8, _INTS = ["FP16", "BF16", "FP32"], ["FP8E4M3", "FP8E5M2"], ["INT8", "INT16", "INT32"]
_NUMBERS, _MOVED = ["INT32", *_FLOATS], ["BOOL", *_INTS, *_FP8, *_FLOATS]
_POOLED, _STORED = ["INT8", "INT16", *_FP8, *_FLOATS], [*_MOVED, "INT4", "INT48"]


def _pairs(first: Sequence[str], second: Sequence[str]) -> list[str]:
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

_SCALED = [f"BS32_{name}" for name in MX_ELEMENTS]
_NARROW, _WIDE, _INDICES = [*_FP8, *_SCALED], ["INT64"], ["INT32", "INT64"]
_MOVED_NOW = [*_MOVED, *_WIDE, *_SCALED]
_MIXED_CONVOLUTIONS = [
    *_pairs(_pairs([*_NARROW, "FP16"], [*_NARROW, "FP16"]), ["FP16 FP16", "FP16 FP32"]),
    *_pairs(_pairs([*_NARROW, "BF16"], [*_NARROW, "BF16"]), ["BF16 BF16", "BF16 FP32"]),
    *_pairs(_pairs(_NARROW + _FLOATS, _NARROW + _FLOATS), ["FP32 FP32"]),
]
_HALVES = [*_NARROW, "FP16", "BF16"]
_MATMULS_T = [
    *("INT8 INT8 INT32", "INT16 INT16 INT48", "FP16 FP16 FP16"),
    *_pairs([pair for pair in _pairs(_HALVES, _HALVES) if pair != "FP16 FP16"], ["BF16"]),
    *_pairs(_pairs(_NARROW + _FLOATS, _NARROW + _FLOATS), ["FP32"]),
]
_MORE_CASTS = [
    *_pairs(["BOOL", "INT32"], _WIDE),
    *_pairs(_WIDE, ["BOOL", "INT32"]),
    *("BOOL FP32", "FP32 BOOL"),
    *_pairs(_FP8 + _FLOATS, _SCALED),
    *_pairs(_SCALED, _FP8 + _FLOATS),
]
_INDEXED = [row for row in _pairs(_MOVED_NOW, _INDICES) if row != "INT64 INT32"]
_OF_TWO_SHAPES = "ADD_SHAPE SUB_SHAPE MUL_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE"
_SHIFTS = "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT"

# What the draft of 1.1 adds, as Arm's model implements it. A signature of None is that of 1.0.
_DRAFT_TABLE: list[tuple[str, str | None, Sequence[str]]] = [
    ("ARGMAX ARGMIN", "A/+ > B", _pairs(_POOLED, _INDICES) + _pairs(_INDICES, _WIDE)),
    ("AVG_POOL2D_ADAPTIVE", "A/4 A/one A/one SHAPE SHAPE SHAPE > A/4", ["INT8 INT32", "INT16 INT32", *_FLOAT_SUMS]),
    ("MAX_POOL2D_ADAPTIVE", "A/4 SHAPE SHAPE SHAPE > A/4", _POOLED),
    ("CONV2D TRANSPOSE_CONV2D", "A/4 B/4 C/1 a/one b/one > C/4", _MIXED_CONVOLUTIONS),
    ("CONV3D", "A/5 B/5 C/1 a/one b/one > C/5", _MIXED_CONVOLUTIONS),
    ("DEPTHWISE_CONV2D", None, _pairs(_twice(_FP8), ["FP32 FP32"])),
    ("MATMUL", "A/+ B/+ A/one B/one > C/+", _pairs(_pairs(_FP8, _FP8), ["FP16", "FP32"])),
    ("MATMUL_T", "A/+ B/+ a/one b/one > C/+", _MATMULS_T),
    ("MATMUL_T_BLOCK_SCALED", "A/3 FP8UE8M0/3 A/3 FP8UE8M0/3 > FP32/3", MX_ELEMENTS),
    ("CONV2D_BLOCK_SCALED", "A/4 FP8UE8M0/4 A/4 FP8UE8M0/4 FP32/1 SHAPE SHAPE SHAPE > FP32/4", MX_ELEMENTS[:-1]),
    ("CAST_FROM_BLOCK_SCALED", "A/+ FP8UE8M0/+ > B", _pairs(MX_ELEMENTS, ["BF16", "FP32"])),
    ("CAST_TO_BLOCK_SCALED", "A/+ > B FP8UE8M0", _pairs(["BF16", "FP32"], MX_ELEMENTS)),
    ("RESHAPE_BLOCK_SCALED", "A SHAPE > A", _MOVED + _WIDE),
    ("RESHAPE_BLOCK_SCALED", "A/+ FP8UE8M0/+ SHAPE > A/+ FP8UE8M0", MX_ELEMENTS),
    ("ROW_GATHER", "A/3 B/2 INT32/one > A/3", _pairs(_MOVED_NOW, _INDICES)),
    ("ROW_GATHER_BLOCK_SCALED", "A/3 B/2 INT32/one > A/3", _pairs(_MOVED + _WIDE, _INDICES)),
    ("ROW_GATHER_BLOCK_SCALED", "A/3 FP8UE8M0/3 B/2 INT32/one > A/3 FP8UE8M0", _pairs(MX_ELEMENTS, _INDICES)),
    ("GATHER", "A/3 B/2 > A/3", _INDEXED),
    ("SCATTER", "A/3 B/2 A/3 > A/3", _INDEXED),
    (f"ADD SUB MAXIMUM MINIMUM INTDIV BITWISE_AND BITWISE_OR BITWISE_XOR {_SHIFTS}", None, _WIDE),
    ("ABS BITWISE_NOT CLZ NEGATE SELECT EQUAL GREATER GREATER_EQUAL REDUCE_MAX REDUCE_MIN REDUCE_SUM PAD", None, _WIDE),
    ("MUL", None, _twice(_WIDE)),
    ("CONCAT RESHAPE REVERSE TRANSPOSE SLICE TILE IDENTITY", None, _WIDE + _SCALED),
    ("VARIABLE VARIABLE_READ VARIABLE_WRITE", None, _WIDE),
    ("RESIZE", None, _twice(_NARROW)),
    ("CAST", None, _MORE_CASTS),
    ("CONST", None, [*_WIDE, *_SCALED, *MX_ELEMENTS, "FP8UE8M0"]),
    ("DIM", "A/+ > SHAPE", [*_MOVED_NOW, *MX_ELEMENTS, "FP8UE8M0"]),
    (_OF_TWO_SHAPES, "A A > A", ["SHAPE"]),
    ("EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE", "A > A", ["SHAPE"]),
    ("CONCAT_SHAPE", "A* > A", ["SHAPE"]),
    ("SLICE_SHAPE", "A INT32/one INT32/one > A", ["SHAPE"]),
    ("ASSERT_EQUAL_SHAPE", "A A >", ["SHAPE"]),
]
_COLUMNS = ("A", "B", "C")


@lru_cache(maxsize=256)
def _forms(op_type: str, is_draft: bool, count: int) -> list[tuple[list[str], list[str], list[list[str]]]]:
    """For a node of so many inputs: the patterns of its inputs and outputs, and each list of types that they allow."""
    forms, signature = [], ""
    for names, given, rows in (*_TABLE, *_DRAFT_TABLE * is_draft):
        if op_type not in names.split():
            continue
        signature = given or signature
        inputs, outputs = (side.split() for side in signature.split(">"))
        if inputs and inputs[-1].endswith("*"):
            inputs = [inputs[-1].removesuffix("*")] * max(count, 1)
        letters = [pattern.partition("/")[0] for pattern in inputs + outputs]
        forms.append(
            (inputs, outputs, [[*(_type_in(row, x) for x in letters), row[-1]] for row in map(str.split, rows)])
        )
    return forms


def _type_in(row: list[str], letter: str) -> str:
    if letter.upper() not in _COLUMNS:
        return letter
    found = row[_COLUMNS.index(letter.upper())]
    return "FP32" if letter.islower() and found in _SCALED else found


def check_signature(node: TosaNode) -> None:
    """Operators that take lists of any tensors have no signature."""
    if not (forms := _forms(node.op_type, node.is_draft, len(node.inputs))):
        return
    forms = [form for form in forms if len(form[0]) == len(node.inputs)] or forms
    inputs, outputs, _ = forms[-1]
    for role, patterns, names, types in (
        ("input", inputs, node.inputs, node.input_types),
        ("output", outputs, node.outputs, node.output_types),
    ):
        if len(patterns) != len(names):
            raise InvalidModel(f"must have {len(patterns)} {role}{'s' * (len(patterns) != 1)}, not {len(names)}")
        for pattern, name, declared in zip(patterns, names, types, strict=True):
            _check_rank(pattern.partition("/")[2], declared, f"{role} {name!r}")

    accumulator = [node.attributes["acc_type"]] if "acc_type" in node.attributes else []
    found = [x.type_name for x in (*node.input_types, *node.output_types)] + accumulator
    if not any(row[: len(found)] == found for *_, rows in forms for row in rows):

        def shown(types: list[str]) -> str:
            sides = ", ".join(types[: len(inputs)]), ", ".join(types[len(inputs) : len(inputs + outputs)])
            return "({}) to {}".format(*sides) + f" with acc_type {types[-1]}" * len(accumulator)

        nearest = max((row for *_, rows in forms for row in rows), key=lambda row: sum(map(str.__eq__, row, found)))
        version = "1.1" if node.is_draft else "1.0"
        raise InvalidModel(f"TOSA {version} does not define it for {shown(found)}; the nearest is {shown(nearest)}")


def _check_rank(rank: str, declared: Declared, role: str) -> None:
    if rank == "one" and declared.shape != (1,):
        raise InvalidModel(f"{role} must have the shape [1], but is {declared}")
    if (rank == "+" and not declared.shape) or (rank.isdigit() and len(declared.shape) != int(rank)):
        raise InvalidModel(f"{role} must have rank {rank.replace('+', '1 or more')}, but is {declared}")
