"""Tests from Arm's generator, as flatbuffers and as JSON."""

import copy
import json
from collections import defaultdict

import flatbuffers
import numpy as np

import nputwin
from nputwin.dialects import flatbuffer
from nputwin.dialects.flatbuffer import Enum, Scalar, Union, Vector
from nputwin.dialects.tosa import schema
from nputwin.tosa._evaluation import Evaluation, Verdict
from tests.fuzz import harness, mutations
from tests.tosa import writer
from tests.tosa.conformance import generated

SHARE = 2
_MOST_OF_AN_OPERATOR = 8


def _plain(item):
    if isinstance(item, dict):
        return {name: _plain(x) for name, x in item.items() if x is not None}
    return list(map(_plain, item)) if isinstance(item, list) else bytes(item) if isinstance(item, memoryview) else item


def _with_a_variable():
    block = writer.Block()
    x, state = (
        block.input(np.int32([1, 2])),
        block.tensor("INT32", [2], variable=True, variable_name="v", data=bytes(8)),
    )
    total = block.op("ADD", [x, block.op("VARIABLE_READ", [state], "INT32", [2])], "INT32", [2])
    block.add("VARIABLE_WRITE", [total], [state])
    return block.returning(total).serialise()


def seeds():
    by_operator = defaultdict(list)
    for path in sorted(path for name in ("small", "draft") for path in generated(name).glob("*/*/test.tosa")):
        if "ERRORIF" not in path.parent.name and path.stat().st_size < 4000:
            by_operator[path.parents[1].name].append(path)
    files = [x.read_bytes() for paths in by_operator.values() for x in paths[:: -(-len(paths) // _MOST_OF_AN_OPERATOR)]]
    files += [_with_a_variable()] * _MOST_OF_AN_OPERATOR
    return [_plain(flatbuffer.decode(memoryview(data), schema.GRAPH)) for data in files]


def _fields(table, kinds):
    for name, kind in kinds.items():
        kind = kind.members.get(table.get(f"{name}_type"), {}) if isinstance(kind, Union) else kind
        if name in table:
            yield table, name, kind
            inner = kind.element if isinstance(kind, Vector) else kind
            for entry in (table[name] if isinstance(kind, Vector) else [table[name]]) * isinstance(inner, dict):
                yield from _fields(entry, inner)


def _change(random, root):
    if not (fields := list(_fields(root, schema.GRAPH))):
        return
    attributes = [x[0][x[1]] for x in fields if x[1] == "attribute"]
    weights = [
        8 if any(table is x for x in attributes) else 4 if name == "data" and table[name] else 1
        for table, name, _ in fields
    ]
    ((table, name, kind),) = random.choices(fields, weights)

    def fresh(kind, old):
        if isinstance(kind, Vector):
            return mutations.of_list(random, old, lambda item: fresh(kind.element, item))
        if isinstance(kind, Enum):
            return random.choice(kind.names)
        if isinstance(kind, Scalar):
            number = mutations.integer(random, old or 0, {"B": 8, "Q": 64}.get(kind.code, 32))
            return not old if kind.code == "?" else number if kind.code == "i" else abs(number)
        if kind is bytes and old and random.random() < 0.8:  # another value of the same length
            width = random.choice([x for x in (1, 2, 4, 8, 8) if len(old) % x == 0])
            at = random.randrange(0, len(old), width)
            return (
                old[:at]
                + mutations.integer(random, bits=8 * width).to_bytes(width, "little", signed=True)
                + old[at + width :]
            )
        if kind is str:
            return random.choice(["", *(x[key] for x, key, _ in fields if key == "name")])
        return mutations.of_bytes(random, old) if kind is bytes else copy.deepcopy(old or {})

    old = copy.deepcopy(table[name])
    if random.random() < 0.05 and name != "attribute_type":  # which the writer needs
        del table[name]
        return
    table[name] = fresh(kind, table[name])
    if name in ("shape", "type") and random.random() < 0.6:  # in every tensor, so that operands still agree
        for other, key, _ in fields:
            if key == name and other[key] == old:
                other[key] = copy.copy(table[name])


def _feed(random, graph):
    feed, numbers = {}, np.random.default_rng(random.getrandbits(32))
    for name in graph.parameters:
        declared = graph.declared[name]
        if declared.size <= 1 << 16:
            values = numbers.integers(*random.choice([(0, 2), (0, 2), (-7, 8), (-(2**31), 2**31)]), declared.shape)
            feed[name] = np.asarray(values).astype(declared.dtype.numpy)
    return feed


def case(random, examples, folder):
    root, in_json, in_bytes = copy.deepcopy(random.choice(examples)), random.random() < 0.1, random.random() < 0.3
    for _ in range(0) if in_bytes else mutations.times(random):
        _change(random, root)
    if in_json:
        data = json.dumps(root, default=list).encode()
    else:
        builder = flatbuffers.Builder()
        builder.Finish(writer._write(builder, schema.GRAPH, root), schema.IDENTIFIER)
        data = bytes(builder.Output())
    (path := folder / ("m.json" if in_json else "m.tosa")).write_bytes(
        mutations.of_bytes(random, data) if in_bytes else data
    )
    try:
        level, is_precise = random.choice(["NONE", "EIGHTK"]), random.random() < 0.05
        evaluation = Evaluation(path, level, is_precise, harness.engine(random), threads=1)
        with harness.small_run():
            evaluation.run(_feed(random, evaluation.graph))
    except Verdict as verdict:
        raise nputwin.InvalidModel(str(verdict)) from None
