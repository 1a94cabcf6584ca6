"""Operators that are a call to a library which nputwin does not require."""

import importlib
import io
from typing import Any

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.dialects.onnx.strings import mapped
from nputwin.errors import LimitExceeded, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.lang.checks import RuleBroken, require, require_choice
from nputwin.lang.tensor import Tensor

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


def _library(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unsupported(f"this operator needs a package that is not installed: pip install {package}") from None


@dialect.operator("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    re2 = _library("re2", "google-re2")  # the standard names RE2's syntax, which is not Python's
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern.encode(errors="surrogateescape"), options)
    except re2.error as error:
        raise RuleBroken(f"pattern must be in RE2's syntax: {error}", pattern=pattern) from None
    return mapped(lambda text: compiled.fullmatch(text.encode(errors="surrogateescape")) is not None, dtypes.bool_, x)


@dialect.operator("ImageDecoder", eager=True)
def image_decoder(encoded_stream: Array, *, pixel_format: str = "RGB") -> Array:
    require_choice(("RGB", "BGR", "Grayscale"), pixel_format=pixel_format)
    require(encoded_stream.ndim == 1, f"encoded_stream must be a vector, not of shape {list(encoded_stream.shape)}")
    pillow, is_grey = _library("PIL.Image", "pillow"), pixel_format == "Grayscale"
    try:
        with pillow.open(io.BytesIO(encoded_stream.tobytes()), formats=_IMAGE_FORMATS) as image:
            pixels = np.atleast_3d(image.convert("L" if is_grey else "RGB"))
    except pillow.DecompressionBombError as error:
        raise LimitExceeded(str(error)) from None
    except (OSError, ValueError, SyntaxError):  # the standard asks for an empty image
        return np.empty((0, 0, 1 if is_grey else 3), np.uint8)
    return np.array(pixels[..., ::-1] if pixel_format == "BGR" else pixels)
