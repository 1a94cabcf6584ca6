"""Memory-bound operators on an NVIDIA GPU, against `torch.compile` and a plain copy: `python -m benchmarks.gpu`."""

import statistics
from collections.abc import Callable

import onnx.parser
import torch

import nputwin
from benchmarks.operators import masked_softmax_in_torch, swiglu_quant_in_torch, swiglu_quant_inputs

HEADER = '<ir_version: 10, opset_import: ["" : 18, "npu" : 1]> graph '
SOFTMAX = (
    "(float16[b, h, n, n] x, bool[1, 1, n, n] mask) => (y) { y = npu.NPUScaledMaskedSoftmax<scale = 0.125>(x, mask) }"
)
SWIGLU = """(int32[t, w] x, float[w] weight, float[t, 1] row, float[h] smooth) => (y, scale) {
    y, scale = npu.DequantSwigluQuant<quant_mode = "dynamic">(x, weight, row, "", smooth) }"""


def seconds_each(contestants: list[Callable[[], object]], rounds: int = 9, runs: int = 20) -> list[float]:
    """The median time of a call, by device events around back-to-back calls, with contestants taking turns."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for function, measured in zip(contestants, times, strict=True):
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            function()
            start.record()
            for _ in range(runs):
                function()
            stop.record()
            stop.synchronize()
            measured.append(start.elapsed_time(stop) / 1000 / runs)
    return list(map(statistics.median, times))


def row(case: str, model: str, peer: Callable[..., object], tensors: list[torch.Tensor], atol: float) -> str:
    session = nputwin.InferenceSession(onnx.parser.parse_model(HEADER + model), device="cuda")
    feed = {info.name: tensor for info, tensor in zip(session.get_inputs(), tensors, strict=True)}
    torch.compiler.reset()
    compiled = torch.compile(peer, dynamic=False)
    ours, theirs = list(map(torch.from_dlpack, session.run(None, feed))), compiled(*tensors)
    torch.testing.assert_close(ours[0], theirs[0] if isinstance(theirs, tuple) else theirs, rtol=2e-3, atol=atol)
    source = torch.randn(1 << 28, device="cuda")
    copy = torch.empty_like(source)
    times = seconds_each([lambda: session.run(None, feed), lambda: compiled(*tensors), lambda: copy.copy_(source)])
    rate, copy_rate = sum(x.nbytes for x in (*tensors, *ours)) / times[0], 2 * source.nbytes / times[2]
    speeds = f"{rate / 1e9:,.0f} | {rate / copy_rate:.0%} of {copy_rate / 1e9:,.0f}"
    return f"| {case} | {1e6 * times[0]:,.0f} | {1e6 * times[1]:,.0f} | {times[0] / times[1]:.2f} | {speeds} |"


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Case | nputwin (µs) | torch.compile (µs) | Ratio | GB/s | Share of a copy's GB/s |")
    print("|---" * 6 + "|")
    for batch, length in [(2, 2048), (1, 4096)]:
        x = (torch.randn(batch, 32, length, length, device="cuda") * 8).half()
        causal = torch.ones(1, 1, length, length, dtype=torch.bool, device="cuda").triu(1)
        case = f"Scaled masked softmax, float16 {batch}×32×{length}×{length}"
        print(row(case, SOFTMAX, masked_softmax_in_torch, [x, causal], 1e-6))
    for rows, columns in [(32768, 4096), (16384, 8192), (8192, 28672)]:
        tensors = [torch.from_numpy(array).cuda() for array in swiglu_quant_inputs(rows, columns)]
        print(row(f"DequantSwigluQuant, int32 {rows}×{columns} to int8", SWIGLU, swiglu_quant_in_torch, tensors, 1))


if __name__ == "__main__":
    main()
