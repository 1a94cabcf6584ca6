"""A linked plan as plain data: all that a run needs, with no graph, no closure and no address in it."""

from dataclasses import dataclass
from typing import Any

from nputwin.formats.dtypes import Array, DType
from nputwin.graph.dims import Dim, Shape


@dataclass
class View:
    """A tensor in a numbered buffer. Inputs have the first numbers, and outputs the next."""

    buffer: int
    dtype: DType
    shape: Shape
    offset: Dim = 0
    strides: Shape | None = None


@dataclass
class HostStep:
    """What Python starts: a loop's body, or else a core operator in NumPy. `number` is its place in the plan."""

    number: int
    op: str
    source: str
    operands: list[View]
    results: list[View]
    body: "Image | None"
    attributes: dict[str, Any]


@dataclass
class Image:
    inputs: int
    outputs: list[View]
    buffers: int
    constants: list[tuple[int, Array]]
    slots: list[tuple[int, int]]
    """The arena's buffers, each with its slot."""
    slot_sizes: list[list[Dim]]
    scratch_sizes: list[Dim]
    steps: list[int | HostStep]
    """A number stands for so many kernel steps."""
    words: list[Dim]
    table: Array
    """Indices into `words`: a row for each kernel step, and then all the tiling data."""
    codes: list[tuple[str, Array]]
    """Each routine's key and object code. Their addresses follow `words`."""
