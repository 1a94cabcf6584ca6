"""Naming a file that was given in place of a model or an array, so that its refusal can say what to do next."""

import contextlib
import os
import re
import zipfile
from typing import NamedTuple

_TO_ONNX = "torch.onnx.export(model, inputs, 'model.onnx')"
_UNSAFE = "which is never loaded here since it can run code"


class FileType(NamedTuple):
    description: str
    magic: bytes = b""
    """A regular expression for the file's first bytes."""
    suffixes: tuple[str, ...] = ()
    for_model: str = ""
    """The next step for a user who gave it as a model."""
    for_input: str = ""
    """The next step for a user who gave it as an input."""


_PYTORCH = FileType(
    f"a pickle from PyTorch, {_UNSAFE}",
    rb"\x80\x02\x8a\x0al\xfc\x9cF",
    for_model=f"load the model in PyTorch, and export it with {_TO_ONNX}",
    for_input="load it in PyTorch, and save the tensor with numpy.save('x.npy', tensor.numpy())",
)
_TYPES = (
    FileType("an empty file", rb"\Z", (), *["download or write it again"] * 2),
    FileType("a Git LFS pointer", rb"version https://git-lfs", (), *["fetch the file itself with `git lfs pull`"] * 2),
    FileType("a web page", rb"(?i)\s*<(!doctype html|html)", (), *["download the file itself, not its page"] * 2),
    _PYTORCH,
    FileType(
        f"a pickle, {_UNSAFE}",
        rb"\x80[\x02-\x05]",
        for_model="load the model in its own framework, and export it to ONNX",
        for_input="load it with pickle.load, and save the array with numpy.save",
    ),
    FileType(
        "an image",
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*",
        for_input="decode, resize and normalise it as the model was trained, and save the array with numpy.save",
    ),
    FileType("a NumPy array", rb"\x93NUMPY", for_model="give it as an input, with -i NAME=FILE"),
    FileType(
        "a safetensors file, which holds tensors and no graph",
        rb'....\0\0\0\0\{"',
        for_model=f"load the weights into their model, and export it with {_TO_ONNX}",
        for_input="give it the suffix .safetensors",
    ),
    FileType("a model of MindSpore Lite 1.0", rb"....MSL1", for_model="give the ONNX model that it was converted from"),
    FileType("an ExecuTorch program", rb"....ET\d\d", for_model="give the .tosa files that Arm's backend dumps"),
    FileType("a model in ORT format", rb"....ORTM", for_model="give the ONNX model that it was converted from"),
    FileType("a model that ATC has compiled", rb"IMOD", for_model="give the ONNX model that ATC was given"),
    FileType("a GGUF model", rb"GGUF", for_model="export the original model to ONNX"),
    FileType(
        "an HDF5 file",
        rb"\x89HDF",
        for_model="convert a Keras model to ONNX with tf2onnx",
        for_input="read it with h5py, and save the array with numpy.save",
    ),
    FileType("a gzip archive", rb"\x1f\x8b\x08", (), *["unpack it first"] * 2),
    FileType("a zip archive", rb"PK\x03\x04", (), "unpack it first", "give an archive of arrays the suffix .npz"),
    FileType("a MindSpore model", suffixes=(".mindir", ".air"), for_model="export it with file_format='ONNX'"),
    FileType("a Paddle model", suffixes=(".pdmodel", ".pdiparams"), for_model="convert it with paddle2onnx"),
    FileType("a Caffe model", suffixes=(".caffemodel", ".prototxt"), for_model="convert it to ONNX"),
    FileType("an ONNX model", suffixes=(".onnx",), for_input="give an array, saved with numpy.save"),
)


def file_type(path: str | os.PathLike[str]) -> FileType | None:
    """By the first bytes, or else by the suffix. Ask only about a file that its own reader has refused."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return None
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start, suffix = file.read(256), os.path.splitext(path)[1].lower()
        with contextlib.suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
            if start.startswith(b"PK") and any(name.endswith(".pkl") for name in zipfile.ZipFile(file).namelist()):
                return _PYTORCH
        for known in _TYPES:
            if suffix in known.suffixes or (known.magic and re.match(known.magic, start, re.DOTALL)):
                return known
    return None
