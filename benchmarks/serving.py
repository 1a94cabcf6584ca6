"""Ascend's serving operators at the sizes of a language model, in float16."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from onnxruntime import OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as LacksKernel

from benchmarks.formulas import OPERATORS, F, halves
from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US, Result, interleave
from nputwin import npu
from nputwin.export import lower_model
from nputwin.formats.dtypes import as_dtype
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.npu.calling import operator_runner
from nputwin.runtime.arrays import as_array
from nputwin.runtime.single_op import call_operator

COMPILED, COPY = "torch.compile", "a copy"


def attention(threads: int) -> Iterator[Result]:
    for heads, length, causal in [(8, 2048, False), (8, 2048, True), (2, 8192, True)]:
        q, k, v = halves(3, 1, heads, length, 128)
        options = {"num_heads": heads, "scale_value": 128**-0.5, "input_layout": "BNSD", "sparse_mode": 2 * causal}
        mask = torch.ones(2048, 2048, dtype=torch.bool).triu(1) if causal else None
        contestants = {
            US: lambda: npu.npu_prompt_flash_attention(q, k, v, atten_mask=mask, **options),  # noqa: B023
            "PyTorch": lambda: F.scaled_dot_product_attention(q, k, v, is_causal=causal),  # noqa: B023
        }
        torch.testing.assert_close(*(contestant() for contestant in contestants.values()), atol=2e-3, rtol=2e-3)
        case = f"{'Causal attention' if causal else 'Attention'}, float16 {heads}×{length}×128"
        yield Result(case, interleave(contestants, rounds=5, runs=1), 1)


def memory_bound(threads: int, names: Sequence[str] = tuple(OPERATORS)) -> Iterator[Result]:
    """Each must take half the time of the better peer, or at most 1.5 times that of copying its bytes."""
    for name in names:
        yield _against_peers_and_a_copy(name, threads)


def _against_peers_and_a_copy(name: str, threads: int) -> Result:
    function, formula, make_inputs = OPERATORS[name]
    tensors, note = make_inputs(), ""
    token = operator_runner.set(operator := mock.Mock(wraps=call_operator))
    results = _listed(function(*tensors))
    operator_runner.reset(token)
    contestants = {US: partial(function, *tensors), COMPILED: partial(torch.compile(formula, dynamic=False), *tensors)}
    _assert_close(results, _listed(contestants[COMPILED]()))

    arguments, attributes = operator.call_args
    try:
        contestants[ONNX_RUNTIME] = _lowered_on_onnx_runtime(threads, *arguments, **attributes)
    except LacksKernel:
        note = f"{ONNX_RUNTIME} has no kernel for a node of its lowered form"
    else:
        ours = call_operator(*arguments, **attributes)
        _assert_close(ours, list(map(_as_numpy, contestants[ONNX_RUNTIME](), ours)))

    source = torch.from_numpy(np.ones(sum(x.nbytes for x in (*tensors, *results)) // 2, np.uint8))
    contestants[COPY] = partial(source.clone().copy_, source)  # into pages that are already there
    case = f"{name}, {str(tensors[0].dtype).removeprefix('torch.')} {'×'.join(map(str, tensors[0].shape))}"
    times = interleave(contestants, rounds=5, runs=3)
    return Result(case, times, 0.5, "ms" if min(times[US]) > 2e-3 else "µs", aside={COPY: 1.5}, note=note)


def _lowered_on_onnx_runtime(
    threads: int, _: str, domain: str, op_type: str, inputs: dict[str, np.ndarray | None], count: int, **attributes: Any
) -> Callable[[], list[OrtValue]]:
    """The very node that a function of `nputwin.npu` ran, with its shapes fixed."""
    feed, outputs = {name: x for name, x in inputs.items() if x is not None}, tuple(f"y{n}" for n in range(count))
    node = SourceNode(domain, op_type, tuple(name if name in feed else "" for name in inputs), outputs, attributes)
    types = {name: PartialType(as_dtype(x.dtype), x.shape) for name, x in feed.items()}
    model = lower_model(SourceGraph(types, dict.fromkeys(outputs, PartialType()), [node]))
    values = {name: OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
    return partial(onnx_runtime(model.SerializeToString(), threads).run_with_ort_values, outputs, values)


def _as_numpy(value: OrtValue, like: np.ndarray) -> np.ndarray:
    """ONNX Runtime's own conversion lacks the narrow types."""
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, like.dtype).reshape(value.shape())


def _assert_close(ours: Sequence[Any], theirs: Sequence[Any]) -> None:
    """Indices are equal, a few codes may be neighbours, and floats agree to a few roundings of float16."""
    for actual, expected in zip(ours, theirs, strict=True):
        actual, expected = (as_array(x, "a result") for x in (actual, expected))
        assert actual.shape == expected.shape and actual.itemsize == expected.itemsize
        if actual.dtype.kind == "f" and actual.itemsize > 1:
            np.testing.assert_allclose(actual.astype(np.float32), expected.astype(np.float32), rtol=4e-3, atol=4e-3)
        elif actual.dtype == np.int8:
            steps = abs(actual.astype(np.int16) - expected)
            assert steps.max(initial=0) <= 1 and steps.sum() <= steps.size / 50
        else:
            np.testing.assert_array_equal(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"))


def _listed(results: object) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple) else [results]
