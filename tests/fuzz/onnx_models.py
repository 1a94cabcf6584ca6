"""Mutating an ONNX model with its inputs, and running it."""

import contextlib
import io
from unittest import mock

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor as Field
from onnx import helper, numpy_helper

import nputwin
from nputwin.cli.inspect import Target, inspect
from nputwin.cli.lower import lower
from nputwin.dialects.onnx import wire
from tests.fuzz import harness, mutations

LARGEST_EXAMPLE_BYTES = 40_000
_WEIGHTS = {"AttributeProto": 6, "NodeProto": 4, "TensorProto": 2, "OperatorSetIdProto": 2}
_PROSE = {"doc_string", "metadata_props", "producer_name", "producer_version", "denotation", "device_configurations"}


def example(model, feed):
    """None if it is too large to be cheap."""
    size = model.ByteSize() + sum(getattr(x, "nbytes", 0) for x in feed.values())
    return (model.SerializeToString(), feed) if size <= LARGEST_EXAMPLE_BYTES else None


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _messages(inner)


def _words(messages):
    """The names and choices in use, which are likelier to mean something than random text."""
    nodes = [x for x in messages if isinstance(x, onnx.NodeProto)]
    return ["", "?", *(name for x in nodes for name in (*x.input, *x.output))]


def _change_field(random, model, other):
    """Any field of any message, by reflection. `other` is a second model to take parts from."""
    messages, foreign = list(_messages(model)), list(_messages(other))
    (message,) = random.choices(messages, [_WEIGHTS.get(x.DESCRIPTOR.name, 0.5) for x in messages])
    present = [field for field, _ in message.ListFields() if field.name != "name"]
    fields = present if present and random.random() < 0.8 else message.DESCRIPTOR.fields
    field = random.choice([x for x in fields if x.name not in _PROSE] or fields)
    alike = [x for x in messages + foreign if x.DESCRIPTOR is (field.message_type or message.DESCRIPTOR)]

    def fresh(old):
        if field.message_type:
            return random.choice(alike or [field.message_type._concrete_class()])
        if field.enum_type:
            return random.choice(field.enum_type.values).number
        if field.name in ("version", "elem_type", "data_type") and random.random() < 0.8:
            return random.randrange(28)
        if field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
            return random.choice(mutations.FLOATS)
        if field.type not in (Field.TYPE_STRING, Field.TYPE_BYTES):
            number = mutations.integer(random, old or 0, 32 if field.type == Field.TYPE_INT32 else 64)
            return abs(number) if field.type == Field.TYPE_UINT64 else number
        if field.type == Field.TYPE_BYTES and random.random() < 0.5:
            return mutations.of_bytes(random, old or b"")
        if field.is_repeated or field.name == "name":
            word = random.choice(_words(messages))
            return word.encode() if field.type == Field.TYPE_BYTES else word
        return getattr(random.choice(alike), field.name)

    old = getattr(message, field.name)
    if field.is_repeated:
        items = mutations.of_list(random, list(old), fresh)
        items = [type(x).FromString(x.SerializeToString()) for x in items] if field.message_type else items
        message.ClearField(field.name)
        getattr(message, field.name).extend(items)
    elif random.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type:
        old.ParseFromString(fresh(old).SerializeToString())
    else:
        setattr(message, field.name, fresh(old))


def _change_array(random, model, feed):
    """An input or a stored tensor becomes another, which is valid by itself."""
    stored = [x for x in _messages(model) if isinstance(x, onnx.TensorProto)]
    for chosen in random.sample(places := [*feed, *stored], min(len(places), 1)):
        if not isinstance(chosen, str):
            array = mutations.of_array(random, numpy_helper.to_array(chosen))
            chosen.CopyFrom(numpy_helper.from_array(array, chosen.name))
        elif isinstance(feed[chosen], np.ndarray):
            feed[chosen] = mutations.of_array(random, feed[chosen])


def _change_number(random, model):
    """An attribute's number, which is what a lowering is likeliest to loop over or allocate by."""
    numeric = [
        x for x in _messages(model) if isinstance(x, onnx.AttributeProto) and (x.ints or x.type in (x.INT, x.FLOAT))
    ]
    for attribute in random.sample(numeric, min(len(numeric), 1)):
        number = random.choice([mutations.integer(random), random.choice(mutations.LARGE)])
        if attribute.type == attribute.FLOAT:
            attribute.f = random.choice(mutations.FLOATS)
        elif not attribute.ints:
            attribute.i = number
        elif random.random() < 0.5:
            attribute.ints[:] = [number] * len(attribute.ints)
        else:
            attribute.ints[random.randrange(len(attribute.ints))] = number


def _enlarge(random, model):
    """One declared extent, wherever it occurs. Such a model can only be loaded."""
    dims = [dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim]
    if dims:
        old, new = random.choice(dims).dim_value, random.choice(mutations.LARGE[:9])
        for dim in dims:
            if dim.dim_value == old:
                dim.dim_value = new


def _declare(random, model, feed):
    """Each tensor that is fed gets fixed, named or unknown extents, or becomes a constant."""
    for declared in list(model.graph.input):
        array = feed.get(declared.name)
        if isinstance(array, np.ndarray) and declared.type.HasField("tensor_type"):
            if random.random() < 0.3:
                model.graph.initializer.append(numpy_helper.from_array(feed.pop(declared.name), declared.name))
                model.graph.input.remove(declared)
                continue
            shape = random.choice([array.shape, array.shape, [f"n{x}" for x in array.shape], [None] * array.ndim, None])
            code = onnx.TensorProto.STRING if array.dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(array.dtype)
            declared.type.CopyFrom(helper.make_tensor_type_proto(code, shape))


def case(random, examples, folder):
    (data, feed), (other, _) = random.choice(examples), random.choice(examples)
    model, feed, path = onnx.ModelProto.FromString(data), dict(feed), folder / "m.onnx"
    changes = [
        random.choice(["array"] * 4 + ["field"] * 5 + ["bytes", "number"] * 2 + ["extent"])
        for _ in mutations.times(random)
    ]
    for _ in range(changes.count("array")):
        _change_array(random, model, feed)
    for _ in range(changes.count("number")):
        _change_number(random, model)
    if "extent" in changes:
        _enlarge(random, model)
    else:
        _declare(random, model, feed)
    if random.random() < 0.1:
        onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    for _ in range(changes.count("field")):
        _change_field(random, model, onnx.ModelProto.FromString(other))
    data = model.SerializeToString()
    path.write_bytes(mutations.of_bytes(random, data) if "bytes" in changes else data)

    if random.random() < 0.05:
        with contextlib.redirect_stdout(io.StringIO()):
            return random.choice([lambda: inspect(path, Target.ascend), lambda: lower(path, folder / "lowered.onnx")])()
    with mock.patch.object(wire, "_LARGE_BYTES", random.choice([1, wire._LARGE_BYTES])):  # small files take both paths
        session = nputwin.InferenceSession(path, engine=harness.engine(random), threads=1)
    session.get_outputs()
    needed = [x.name for x in session.get_inputs()]
    with harness.small_run():
        session.run(None, {name: feed[name] for name in needed if name in feed})
