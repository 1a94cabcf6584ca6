"""Single operators. Each contestant's result is checked before it is timed."""

from collections.abc import Iterator

import numpy as np
import onnx.parser
import torch

import nputwin
from benchmarks.peers import onnx_runtime
from benchmarks.timing import US, Result, interleave

SOFTMAX_IN_ONNX = """
<ir_version: 10, opset_import: ["" : 18]>
softmax (float16[1, 12, 512, 512] x, bool[1, 1, 512, 512] mask) => (float16[1, 12, 512, 512] y)
<float16 scale = {12288}, float16 hidden = {61666}> {  # the codes of 0.125 and -10000
    scaled = Mul (x, scale)
    scores = Where (mask, hidden, scaled)
    y = Softmax (scores)
}
"""


def masked_softmax_in_torch(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return torch.softmax((x * 0.125).masked_fill_(mask, -10000.0), -1)


def swiglu_quant_in_torch(
    x: torch.Tensor, weight_scale: torch.Tensor, activation_scale: torch.Tensor, smooth: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    b, a = (x.float() * weight_scale * activation_scale).chunk(2, -1)
    s = torch.nn.functional.silu(a) * b * smooth
    scale = s.abs().amax(-1, keepdim=True) / 127
    return torch.round(s / scale).clamp(-128, 127).to(torch.int8), scale[:, 0]


def swiglu_quant_inputs(rows: int, columns: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    scales = (random.uniform(0.01, 0.02, shape).astype(np.float32) for shape in (columns, (rows, 1), columns // 2))
    return [random.integers(-20_000, 20_000, (rows, columns), np.int32), *scales]


def scaled_masked_softmax(threads: int) -> Iterator[Result]:
    random = np.random.default_rng(0)
    x, mask = (random.standard_normal((1, 12, 512, 512)) * 8).astype(np.float16), random.random((1, 1, 512, 512)) < 0.3
    tensors = torch.from_numpy(x), torch.from_numpy(mask)
    session = onnx_runtime(onnx.parser.parse_model(SOFTMAX_IN_ONNX).SerializeToString(), threads)
    compiled = torch.compile(masked_softmax_in_torch)
    contestants = {
        US: lambda: nputwin.npu.npu_scaled_masked_softmax(x, mask, 0.125),
        "PyTorch": lambda: masked_softmax_in_torch(*tensors).numpy(),
        "ONNX Runtime": lambda: session.run(None, {"x": x, "mask": mask})[0],
        "torch.compile": lambda: compiled(*tensors).numpy(),
    }
    for contestant in contestants.values():
        np.testing.assert_allclose(contestant(), contestants[US](), rtol=2e-3, atol=1e-6)
    times = interleave(contestants)
    against_compiled = {name: times[name] for name in (US, "torch.compile")}
    del times["torch.compile"]
    yield Result("Scaled masked softmax, float16 12×512×512", times, 1 / 4)
    yield Result("Scaled masked softmax, against a compiler", against_compiled)


def dequant_swiglu_quant(threads: int) -> Iterator[Result]:
    x, weight_scale, activation_scale, smooth = arrays = swiglu_quant_inputs(2048, 8192)
    tensors, compiled = list(map(torch.from_numpy, arrays)), torch.compile(swiglu_quant_in_torch)
    contestants = {
        US: lambda: nputwin.npu.npu_dequant_swiglu_quant(
            x, weight_scale=weight_scale, activation_scale=activation_scale, quant_scale=smooth, quant_mode=1
        ),
        "torch.compile": lambda: compiled(*tensors),
    }
    (y, scale), (their_y, their_scale) = (contestant() for contestant in contestants.values())
    np.testing.assert_allclose(y, their_y, atol=1)
    np.testing.assert_allclose(scale, their_scale, rtol=1e-5)
    yield Result("DequantSwigluQuant, int32 2048×8192 to int8", interleave(contestants), 1 / 5)


def sdot(threads: int) -> Iterator[Result]:
    x, y = np.random.default_rng(0).random((2, 1 << 24), np.float32)
    contestants = {US: lambda: nputwin.sip.sdot(x, y), "NumPy": lambda: np.dot(x, y)}
    for contestant in contestants.values():
        np.testing.assert_allclose(contestant(), np.dot(x.astype(np.float64), y), rtol=1e-3)
    yield Result("sdot, 16M elements", interleave(contestants), 1.1)
