"""Dumps of every kind, changed in their bytes, their names and the fields of their headers."""

import ast
import copy
import io
import json
import struct
import tempfile
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy
from onnx import TensorProto, numpy_helper

import nputwin
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.compare.sources.dumps.indexed import write_dump
from nputwin.dialects.readers import read_model
from nputwin.formats import dtypes
from tests.compare import device_files
from tests.fuzz import mutations
from tests.support import parse

SHARE = 2

_MODEL = parse("""(float[n, 17, 2, 1] x) => (y, z) { ["/a.0/Abs"] a = Abs(x)  ["/a.0/Relu"] b = Relu(a)
    [flat] c = Flatten(b)  [halves] y, z = Split<num_outputs = 2, axis = 1>(c) }""")
_GRAPH = read_model(_MODEL)
_IMAGE = np.arange(34, dtype=np.float32).reshape(1, 17, 2, 1)
_TENSORS = {
    "x": _IMAGE,
    "b": _IMAGE.astype(np.float16),
    "c": _IMAGE.reshape(1, 34).astype(ml_dtypes.bfloat16),
    "y": _IMAGE[..., 0, 0] > 3,
    "z": _IMAGE[..., 1, 0].astype(np.int64),
}
_WORDS = [
    *("", "x", "b", "flat", "halves:1", "x:0", "x:-1", "../x.npy", "\0", "\ud800", "٣", "9" * 5000, "input", "output"),
    *(*device_files.FORMATS, "NDHWC", "NCDHW", "RESERVED", "Cast", "Const", "npy", "bin", "pb", "1x2", "input_0"),
    *(
        *dtypes.BY_NAME,
        "F4",
        "F64",
        "BF16",
        "BOOL",
        "<U2",
        ">U1",
        "|S2",
        "|V1",
        "|V2",
        "|O",
        ">f2",
        "<f16",
        "<M8",
        "2f4",
    ),
]
"""Words that mean something somewhere in a dump."""


def _writers():
    def each(write):
        return lambda folder: [write(folder, name, x) for name, x in _TENSORS.items()]

    def by_position(folder):
        for file, name in (("input_0", ""), ("output_0", "y"), ("output_1", "")):
            (folder / f"{file}.pb").write_bytes(numpy_helper.from_array(_IMAGE, name).SerializeToString())

    def long_name(folder):
        device_files.write_kernel(folder, "T" * 300, "flat", 1, [(_IMAGE, "NHWC")], [(_IMAGE, "NC1HWC0")])

    yield lambda folder: np.savez(folder.with_suffix(".npz"), **_TENSORS)
    yield lambda folder: np.savez_compressed(folder.with_suffix(".npz"), a=np.array(["one", "two"]), **_TENSORS)
    yield lambda folder: safetensors.numpy.save_file(_TENSORS, folder.with_suffix(".safetensors"))
    yield lambda folder: write_dump(folder, {name: (x, None) for name, x in _TENSORS.items()})
    yield each(lambda folder, name, x: np.save(folder / f"{name}.npy", x))
    yield each(lambda folder, name, x: x.tofile(folder / f"{name}.bin"))
    yield each(
        lambda folder, name, x: (folder / f"{name}.pb").write_bytes(numpy_helper.from_array(x).SerializeToString())
    )
    yield from (by_position, long_name)
    for form in ("binary", "binary", "npy", "msnpy", "bin"):
        yield lambda folder, form=form: device_files.write_device_dump(folder, _MODEL, _TENSORS, form)


def seeds():
    """Each is some files by their paths: an archive or a folder called `dump`, and perhaps ATC's `dump.json`."""
    examples = []
    for write in _writers():
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "dump").mkdir()
            write(Path(scratch) / "dump")
            files = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
            examples.append({path.relative_to(scratch).as_posix(): path.read_bytes() for path in files})
    return examples


def _of_tree(random, root):
    """Change one place in nested lists and dictionaries."""
    places, holder = [], [root]

    def visit(parent):
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                visit(parent[key])

    def fresh(old):
        if random.random() < 0.25:
            parent, key = random.choice(places)
            return random.choice([None, True, 1.5, [], {}, [old], copy.deepcopy(parent[key])])
        if isinstance(old, list):
            return mutations.of_list(random, old, fresh)
        return (
            random.choice(_WORDS) if isinstance(old, str) else mutations.integer(random, old if type(old) is int else 1)
        )

    visit(holder)
    parent, key = random.choice(places)
    parent[key] = fresh(parent[key])
    if isinstance(parent, dict) and random.random() < 0.15:
        del parent[key]
    return holder[0]


def _of_npy(random, data):
    end = 10 + int.from_bytes(data[8:10], "little")
    header = ast.literal_eval(data[10:end].decode())
    header = _of_tree(random, header | {"shape": list(header["shape"])})
    if isinstance(header, dict) and isinstance(header.get("shape"), list):
        header["shape"] = tuple(header["shape"])
    return data[:8] + struct.pack("<H", len(text := ascii(header).encode())) + text + data[end:]


def _of_npz(random, data):
    """With right checksums, so that the change reaches the array's reader."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(output := io.BytesIO(), "w") as new:
        chosen = random.choice(old.namelist())
        for member in old.infolist():
            content = old.read(member)
            if member.filename == chosen:
                content = random.choice([_of_npy, mutations.of_bytes])(random, content)
            new.writestr(member, content)
    return output.getvalue()


def _of_safetensors(random, data):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(_of_tree(random, json.loads(data[8:end]))).encode()
    return struct.pack("<Q", len(header)) + header + data[end:]


def _of_pb(random, data):
    tensor = TensorProto.FromString(data)
    match random.randrange(4):
        case 0:
            tensor.dims[:] = mutations.of_list(
                random, list(tensor.dims), lambda old: mutations.integer(random, old or 0)
            )
        case 1:
            tensor.segment.begin = 1
        case _:
            tensor.data_type = random.randrange(-1, 32)
    if random.random() < 0.4:
        tensor.ClearField("raw_data")
        name, item = random.choice(
            [("int32_data", -1), ("float_data", 1e38), ("string_data", b"\xff"), ("uint64_data", 9)]
        )
        getattr(tensor, name).extend([item] * random.choice([1, 9, 17, 34]))
    return tensor.SerializeToString()


def _kernel_file(random, data):
    """A well-formed header whose numbers disagree."""
    field, layout = device_files.field, random.choice(["NC1HWC0", "FRACTAL_NZ", "NHWC"])
    shapes = [list(device_files.lay_out(_IMAGE, layout).shape), list(_IMAGE.shape)]
    mutations.of_list(random, random.choice(shapes), lambda old: mutations.integer(random, old or 0))
    stored, true = (b"".join(field(1, extent) for extent in shape) for shape in shapes)
    code = random.choice([device_files.FORMATS[layout], random.randrange(34)])
    entry = field(1, random.choice([2, random.randrange(42)])) + field(2, code) + field(3, stored) + field(7, true)
    entry += field(6, random.choice([8192, mutations.integer(random)])) + field(
        4, field(1, "flat") + field(4, random.randrange(3))
    )
    return struct.pack("<Q", len(header := field(3, entry))) + header + bytes(8192)


_BY_SUFFIX = {
    ".npy": _of_npy,
    ".npz": _of_npz,
    ".safetensors": _of_safetensors,
    ".pb": _of_pb,
    ".json": lambda random, data: json.dumps(_of_tree(random, json.loads(data))).encode(),
    ".bin": mutations.of_bytes,
    ".csv": mutations.of_bytes,
}


def _renamed(random, name):
    def fresh(old):
        numbers = (str(abs(mutations.integer(random))) for _ in range(random.randint(1, 5)))
        return random.choice([random.choice(_WORDS), "_".join(numbers)])

    text = ".".join(mutations.of_list(random, name.removeprefix("dump/").split("."), fresh))
    return "dump/" + ("".join(c for c in text if c.isprintable() and c != "/")[:200].strip(".") or "empty")


def case(random, examples, folder):
    files = dict(random.choice(examples))
    for name in dict.fromkeys(random.choices(list(files), k=len(mutations.times(random)))):
        kind = random.random()
        if kind < 0.15 and name.startswith("dump/"):
            files[_renamed(random, name)] = files.pop(name)
        else:
            change = mutations.of_bytes if kind < 0.5 else _BY_SUFFIX.get(Path(name).suffix, _kernel_file)
            files[name] = change(random, files[name])
    (folder / "dump").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    path = folder / next((name for name in files if name.endswith((".npz", ".safetensors"))), "dump")
    dump = open_dump(path, _GRAPH, folder / "dump.json" if "dump.json" in files and random.random() < 0.8 else None)
    refusals = []
    for name in dump.names:
        like = _TENSORS.get(name, _IMAGE)
        dtype = random.choice([dtypes.as_dtype(like.dtype)] * 30 + list(dtypes.BY_NAME.values()))
        shape = random.choice([like.shape] * 3 + [None, mutations.of_array(random, np.zeros(like.shape)).shape])
        try:
            array = dump.load(name, dtype, shape)
        except nputwin.Error as error:
            assert str(folder) in str(error)
            refusals.append(error)
        else:
            assert isinstance(array, np.ndarray) and array.dtype.isnative and dtypes.as_dtype(array.dtype)
    if refusals:
        raise refusals[0]
