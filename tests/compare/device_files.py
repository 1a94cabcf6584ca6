"""Writes what an Ascend device and ATC leave behind, from msprobe's description of it. Shares nothing with the readers.

`write_device_dump` makes a whole dump; the rest make one file at a time.
"""

import json
import struct
import uuid

import numpy as np

TYPES = {
    "float32": 1, "float16": 2, "int8": 3, "uint8": 4, "int16": 5, "uint16": 6, "int32": 7, "int64": 8, "uint32": 9,
    "uint64": 10, "bool": 11, "float64": 12, "bfloat16": 27, "float8_e5m2": 34, "float8_e4m3fn": 35,
}  # fmt: skip
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29, "NDC1HWC0": 32}
START_TIME = 1_700_000_000_000_000
PADDING = 77
"""Not zero, so that padding which is read as data shows."""


def lay_out(x, layout):
    """Each element goes to the index that the layout's definition gives it."""
    block = 32 if x.itemsize == 1 else 16
    if layout in ("ND", "NCHW"):
        return x
    if layout == "NHWC":
        return x.transpose(0, 2, 3, 1)
    index = np.indices(x.shape, sparse=True)
    if layout == "FRACTAL_NZ":
        *batch, m, n = index
        shape = (*x.shape[:-2], -(-x.shape[-1] // block), -(-x.shape[-2] // 16), 16, block)
        place = (*batch, n // block, m // 16, m % 16, n % block)
    else:
        n, c, *depth, h, w = index
        shape = (x.shape[0], *x.shape[2:-2], -(-x.shape[1] // block), *x.shape[-2:], block)
        place = (n, *depth, c // block, h, w, c % block)
    stored = np.full(shape, PADDING).astype(x.dtype)
    stored[place] = x
    return stored


def usual_layout(name, x):
    """Images in blocks of channels, and other float matrices in fractal blocks."""
    if x.dtype.kind in "iub" or not x.size:
        return "ND"
    return "NC1HWC0" if x.ndim == 4 else "FRACTAL_NZ" if x.ndim >= 2 else "ND"


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, value):
    """One field in protocol buffers' wire format."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _shape(extents):
    return field(1, b"".join(map(_varint, extents)))


def binary_file(operator, outputs, inputs=(), true_shapes=True):
    """The bytes of a kernel's file. A tensor is (array, layout), and an output may add (node's name, output index)."""
    header, data = field(1, "2.0") + field(2, START_TIME), b""
    for number, tensors, size_field in ((4, inputs, 5), (3, outputs, 6)):
        for x, layout, *origin in tensors:
            stored = lay_out(x, layout)
            raw = stored.tobytes() + bytes(-stored.nbytes % 32)  # device memory comes in blocks
            entry = field(1, TYPES[x.dtype.name]) + field(2, FORMATS[layout]) + field(3, _shape(stored.shape))
            for name, index in origin:
                entry += field(4, field(1, name) + field(2, index))
            entry += field(size_field, len(raw)) + (field(size_field + 1, _shape(x.shape)) if true_shapes else b"")
            header, data = header + field(number, entry), data + raw
    header += field(6, operator)
    return struct.pack("<Q", len(header)) + header + data


def kernel_file_name(op_type, operator, task):
    return f"{op_type}.{operator.replace('/', '_').replace('.', '_')}.{task}.7.{START_TIME + task}"


def place(folder, name):
    """Where a file of this name goes. One that is too long gets a number, and a row in mapping.csv."""
    if len(name.encode()) < 255:
        return folder / name
    digest, suffix = uuid.uuid3(uuid.NAMESPACE_DNS, name), name[-4:]
    short = digest.hex + suffix if suffix in (".npy", ".bin") else str(digest.int)
    with (folder / "mapping.csv").open("a") as file:
        file.write(f"{short},{name}\n")
    return folder / short


def write_kernel(folder, op_type, operator, task, outputs, inputs=(), form="binary"):
    """`form` is "binary", or one of msprobe's conversions: "npy", "msnpy" (with the format's name) or "bin"."""
    name = kernel_file_name(op_type, operator, task)
    if form == "binary":
        place(folder, name).write_bytes(binary_file(operator, outputs, inputs))
        return
    for role, tensors in (("input", inputs), ("output", outputs)):
        for index, (x, layout, *_) in enumerate(tensors):
            stored, stem = np.asarray(lay_out(x, layout), order="C"), f"{name}.{role}.{index}"
            if form == "bin":
                stored.tofile(place(folder, f"{stem}.{'_'.join(map(str, stored.shape))}.{x.dtype.name}.{layout}.bin"))
            else:
                np.save(place(folder, f"{stem}.{layout}.npy" if form == "msnpy" else f"{stem}.npy"), stored)


def atc_output(shape, layout="ND", origin=None, origin_format=None):
    attributes = {
        "origin_format": {"s": origin_format or ("NCHW" if len(shape) == 4 else "ND")},
        "origin_shape": {"list": {"i": list(shape), "val_type": "VT_LIST_INT"}},
        "origin_shape_range": None,
    }
    if origin:
        attributes |= {"_datadump_origin_name": {"s": origin[0]}, "_datadump_origin_output_index": {"i": origin[1]}}
    return {"attr": [{"key": key, "value": value} for key, value in attributes.items()], "layout": layout}


def atc_operator(name, op_type, outputs, inputs=(), sources=None):
    """`sources` are the nodes that it was made from: [] if ATC inserted it, and None if it is a node unchanged."""
    operator = {"input": list(inputs) or [""], "name": name, "output_desc": outputs, "type": op_type}
    if sources is not None:
        names = {"val_type": "VT_LIST_STRING"} | ({"s": list(sources)} if sources else {})
        operator["attr"] = [{"key": "_datadump_original_op_names", "value": {"list": names}}]
    return operator


def write_atc_graph(path, operators):
    numbered = [{"id": number} | operator for number, operator in enumerate(operators)]
    path.write_text(json.dumps({"graph": [{"name": "graph", "op": numbered}], "name": "model", "version": 1}, indent=1))
    return path


def write_device_dump(folder, model, tensors, form="binary", layout=usual_layout):
    """Dump `tensors`, which are some values of an `onnx.ModelProto` by name, and return the path of ATC's graph.

    A node with no output among them is fused into the first kernel that needs it, and the kernel is named after all
    its nodes. A model's input appears as the input of a conversion. `layout(name, array)` gives each tensor's format.
    """
    folder.mkdir(parents=True, exist_ok=True)
    operators, edges, unfused = [], {}, {}
    for name in (x.name for x in model.graph.input if x.name in tensors):
        x, kernel = tensors[name], f"trans_TransData_{len(operators)}"
        chosen, edges[name] = layout(name, x), f"{kernel}:0"
        operators.append(atc_operator(name, "Data", [atc_output(x.shape)]))
        operators.append(atc_operator(kernel, "TransData", [atc_output(x.shape, chosen, (name, 0))], [f"{name}:0"], []))
        write_kernel(folder, "TransData", kernel, len(operators), [(x, chosen, (name, 0))], [(x, "ND")], form)
    for position, node in enumerate(model.graph.node):
        label = node.name or node.output[0]
        earlier = [unfused.pop(name) for name in node.input if name in unfused]
        sources = sorted({(position, label), *(source for group, _ in earlier for source in group)})
        reads = [*(edge for _, group in earlier for edge in group), *(edges[x] for x in node.input if x in edges)]
        dumped = [(index, name) for index, name in enumerate(node.output) if name in tensors]
        if not dumped:
            unfused[node.output[0]] = sources, reads
            continue
        labels = [source for _, source in sources]
        kernel = "".join(labels)
        outputs = [(tensors[name], layout(name, tensors[name]), (label, index)) for index, name in dumped]
        descriptions = [atc_output(x.shape, chosen, origin) for x, chosen, origin in outputs]
        operators.append(atc_operator(kernel, node.op_type, descriptions, reads, labels))
        edges |= {name: f"{kernel}:{number}" for number, (_, name) in enumerate(dumped)}
        write_kernel(folder, node.op_type, kernel, len(operators), outputs, form=form)
    return write_atc_graph(folder.parent / f"{folder.name}.json", operators)
