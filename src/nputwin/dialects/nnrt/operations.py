"""NNRt's operations as data: what the builder checks before any shape is known, and what all lowerings share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from nputwin.dialects.nnrt.tensors import FLOATS, Declared, dequantise, quantise, reads_of, writes_of
from nputwin.dialects.operator import Dialect, Function
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.dims import may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, common_dtype, round_to, widen

dialect = Dialect("nnrt", ("nnrt",))

LONGEST_LIST = 200

Takes = Literal["values", "numbers", "floats", "stored"]
"""How a lowering gets its inputs. All but "stored" are dequantised. "numbers" and "floats" are also widened, and the
results rounded back."""

Check = Callable[[Sequence[Declared], Mapping[str, Any]], None]
"""A builder's own rule about the inputs and the parameters. It raises `RuleBroken`."""


class Parameter(NamedTuple):
    """A parameter tensor. Its default is that of its keyword in the lowering."""

    tensor_type: int
    dtype: DType
    size: int | None = 1
    """The number of elements; None where the builder does not count them."""
    is_list: bool = False
    """If not, the first element is the value."""
    rank: int | None = None
    choices: range | None = None
    word: str = ""
    """The tensor type is named after the operation and this word; by default, the keyword in upper case."""
    alias: int | None = None
    """Another tensor type that the builder takes for it."""


def flag(tensor_type: int, **rules: Any) -> Parameter:
    return Parameter(tensor_type, dtypes.bool_, **rules)


def integer(tensor_type: int, **rules: Any) -> Parameter:
    return Parameter(tensor_type, dtypes.int64, **rules)


def real(tensor_type: int, **rules: Any) -> Parameter:
    return Parameter(tensor_type, dtypes.float32, **rules)


def integers(tensor_type: int, size: int | None = None, **rules: Any) -> Parameter:
    return integer(tensor_type, size=size, is_list=True, **rules)


def fuse_type(tensor_type: int, word: str = "ACTIVATION_TYPE", **rules: Any) -> Parameter:
    """For the keyword `activation`, which is applied to the lowering's result."""
    return Parameter(tensor_type, dtypes.int8, choices=range(3), word=word, **rules)


class Operation(NamedTuple):
    name: str
    number: int
    inputs: range
    outputs: range
    parameters: Mapping[str, Parameter]
    """By keyword."""
    check: Check | None
    takes: Takes
    formula: Callable[..., Any]
    """The decorated function, for another dialect to share."""


class FusedActivation(NamedTuple):
    """An attribute that names the activation to apply to a result."""

    keyword: str
    choices: tuple[int, int, int] | tuple[str, str, str]
    """The values for none, ReLU and ReLU6."""


_FUSE_TYPE = FusedActivation("activation", (0, 1, 2))

_CHANNELS_LAST = "CONV2D CONV2D_TRANSPOSE DEPTHWISE_CONV2D_NATIVE AVG_POOL MAX_POOL RESIZE_BILINEAR BATCH_TO_SPACE_ND"
_FORMATS = dict.fromkeys(f"{_CHANNELS_LAST} BATCH_NORM BIAS_ADD PRELU LRN".split(), "NHWC")
_FORMATS |= dict.fromkeys(("INSTANCE_NORM", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND"), "NCHW")
"""How each operation reads an image that states no format."""

OPERATIONS: dict[int, Operation] = {}


def operation(
    name: str,
    number: int,
    takes: Takes = "values",
    /,
    *,
    inputs: range | None = None,
    outputs: range = range(1, 2),
    check: Check | None = None,
    **parameters: Parameter,
) -> Callable[[Function], Function]:
    """Declare `OH_NN_OPS_<name>`. The decorated function is its lowering, and gives the number of inputs."""

    def declare(function: Function) -> Function:
        lowering = on_real_values(
            function, takes, _FUSE_TYPE if "activation" in parameters else None, _FORMATS.get(name)
        )
        dialect.operator(name, outputs=("y",) if outputs == range(1, 2) else None)(lowering)
        count = len(dialect.operators[name][-1].inputs)
        named = {key: p._replace(word=p.word or key.rstrip("_").upper()) for key, p in parameters.items()}
        counts = inputs or range(count, count + 1)
        OPERATIONS[number] = Operation(name, number, counts, outputs, named, check, takes, function)
        return function

    return declare


def on_real_values(
    function: Callable[..., Any], takes: Takes, fused: FusedActivation | None, own_format: str | None = None
) -> Callable[..., list[Tensor]]:
    """`function` on real values, then the fused activation, then each result as its tensor is declared."""
    own = dict(inspect.signature(function).parameters)
    is_arithmetic = takes in ("numbers", "floats")

    def lowering(*stored: Tensor, node: SourceNode, **attributes: Any) -> list[Tensor]:
        activation = 0
        if fused and fused.keyword in attributes:
            require_choice(fused.choices, **{fused.keyword: attributes[fused.keyword]})
            activation = fused.choices.index(attributes.pop(fused.keyword))
        operands = list(stored)
        if takes != "stored":
            operands = [dequantise(x, tensor.quantisation) for x, tensor in zip(stored, reads_of(node), strict=False)]
        if takes == "floats":
            require_dtype(FLOATS, **dict(zip(own, operands, strict=False)))
        floats = [x for x in stored if x.dtype.is_float] if is_arithmetic else []
        dtype = common_dtype(*floats) if floats else None
        stated = reads_of(node)[0].format if own_format and operands[0].rank == 4 else ""
        formats = (stated, own_format) if own_format and stated in ("NHWC", "NCHW") else None
        if formats:
            operands[0] = _converted(operands[0], *formats)
        arguments = attributes | ({"node": node} if "node" in own else {})
        returned = function(*(map(widen, operands) if is_arithmetic else operands), **arguments)
        results, writes = [returned] if isinstance(returned, Tensor) else returned, writes_of(node)
        require(len(results) == len(writes), f"has {len(writes)} outputs, but gives {len(results)}", **attributes)
        results = [_activated(_converted(y, *formats[::-1]) if formats else y, activation) for y in results]
        is_quantised = any(tensor.quantisation for tensor in reads_of(node))
        return [_as_declared(y, dtype, tensor, is_quantised) for y, tensor in zip(results, writes, strict=True)]

    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = {"node": inspect.Parameter("node", keyword, annotation=SourceNode)}
    if fused:
        name, (none, *_) = fused
        shared[name] = inspect.Parameter(name, keyword, default=none, annotation=type(none))
    lowering.__signature__ = inspect.Signature(list((own | shared).values()))  # type: ignore[attr-defined]
    return lowering


def _converted(image: Tensor, source: str, target: str) -> Tensor:
    return image.transpose(*map(source.index, target))


def _activated(y: Tensor, activation: int) -> Tensor:
    return y if activation == 0 else fn.maximum(y, 0) if activation == 1 else fn.clip(y, 0, 6)


def _as_declared(y: Tensor, dtype: DType | None, declared: Declared, is_quantised: bool) -> Tensor:
    """`dtype` is that of the float inputs, if y is still wide. A quantised operation may give any type of float."""
    if y.dtype.is_float:
        if declared.quantisation and declared.dtype and declared.dtype.is_integer:
            y = quantise(y, declared.quantisation, declared.dtype)
        elif target := (declared.dtype if is_quantised and declared.dtype in FLOATS else dtype):
            y = round_to(y, target)
    if declared.shape == (1,) and y.rank == 0:  # a descriptor cannot be given a shape of length 0
        y = y[None]
    shape = (-1,) * y.rank if declared.shape is None else declared.shape
    fits = len(shape) == y.rank and all(a == -1 or may_equal(a, b) for a, b in zip(shape, y.shape, strict=True))
    require(fits and declared.dtype in (None, y.dtype), f"an output is declared {declared.type}", result=y)
    return y
