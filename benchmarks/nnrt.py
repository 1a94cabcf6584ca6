"""A network built through NNRt's API, against the same network loaded as ONNX."""

import io
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

import nputwin
from benchmarks.timing import US, Result, interleave
from nputwin import nnrt

STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
"""MobileNetV2's expansion, channels, blocks and first stride."""


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def convolution(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, clips: bool = True
) -> list[nn.Module]:
    """With its batch norm folded in. The weights keep the signal's size, so that every layer shows in the result."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if clips else "linear")
    return [layer, nn.ReLU6()] if clips else [layer]


def mobilenet_in_torch() -> nn.Sequential:
    """MobileNetV2 with random weights."""
    torch.manual_seed(0)
    layers, inputs = convolution(3, 32, 3, 2), 32
    for expansion, outputs, blocks, first_stride in STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = inputs * expansion
            block = convolution(inputs, wide) if expansion > 1 else []
            block += convolution(wide, wide, 3, stride, wide) + convolution(wide, outputs, clips=False)
            layers += [Residual(*block)] if stride == 1 and inputs == outputs else block
            inputs = outputs
    head = [*convolution(inputs, 1280), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *head).eval().requires_grad_(False)


def built_in_nnrt(network: nn.Sequential, shape: list[int]) -> nnrt.Model:
    """The same network, for NHWC images of this shape."""
    graph = nnrt.Graph()

    def through(layers: nn.Sequential, x: nnrt.Operand) -> nnrt.Operand:
        for layer, following in zip(layers, [*list(layers)[1:], None], strict=True):
            if isinstance(layer, Residual):
                x = graph.add(x, through(layer, x))
            elif isinstance(layer, nn.Conv2d):
                convolve = graph.conv2d if layer.groups == 1 else graph.depthwise_conv2d_native
                activation = nnrt.OH_NN_FUSED_RELU6 if isinstance(following, nn.ReLU6) else nnrt.OH_NN_FUSED_NONE
                weight, pad = layer.weight.permute(0, 2, 3, 1), [layer.padding[0]] * 4
                x = convolve(x, weight, layer.bias, strides=layer.stride, pad=pad, activation=activation)
            elif isinstance(layer, nn.AdaptiveAvgPool2d):
                x = graph.avg_pool(x, global_=True)
            elif isinstance(layer, nn.Linear):
                x = graph.full_connection(x, layer.weight, layer.bias)
        return x

    return graph.finish(through(network, graph.input(np.float32, shape)))


def nnrt_mobilenet(threads: int) -> Iterator[Result]:
    network, image, file = mobilenet_in_torch(), torch.randn(1, 3, 224, 224), io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(network, (image,), file, input_names=["image"], dynamo=False)
    session = nputwin.InferenceSession(file.getvalue(), threads=threads)
    planes, pixels = image.numpy(), image.permute(0, 2, 3, 1).contiguous().numpy()
    executor = built_in_nnrt(network, list(pixels.shape)).compile(threads=threads)
    contestants = {
        US: lambda: executor.run([pixels])[0],
        "nputwin, from ONNX": lambda: session.run(None, {"image": planes})[0],
    }
    for contestant in contestants.values():
        np.testing.assert_allclose(contestant(), network(image), atol=1e-4)
    yield Result("MobileNetV2 built through NNRt, 1×224×224×3", interleave(contestants), 1.1)
