"""ResNet-18, MobileNetV2 and an MXFP layer as TOSA graphs with random weights, against Arm's reference model."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from subprocess import run

import numpy as np

import nputwin
from benchmarks.timing import US, Result, interleave
from tests.models.agreement import distance
from tests.tosa import arm
from tests.tosa.mxfp_layer import mxfp_layer
from tests.tosa.writer import DRAFT, Block

ARM = "tosa_reference_model"


class Network:
    """Layers in float32, or in int8 as a converter from TFLite writes them, with scales that keep values in range."""

    def __init__(self, is_quantised: bool) -> None:
        self.block, self.random, self.is_quantised = Block(), np.random.default_rng(0), is_quantised
        self.element, self.dtype = ("INT8", np.int8) if is_quantised else ("FP32", np.float32)
        self.sum = "INT32" if is_quantised else "FP32"
        self.zero = np.array([-20 * is_quantised], self.dtype)
        self.image = self.block.input(self._values((1, 224, 224, 3)))

    def _values(self, shape: tuple[int, ...], deviation: float = 1) -> np.ndarray:
        values = self.random.standard_normal(shape, np.float32)
        return np.clip(40 * values, -127, 127).astype(np.int8) if self.is_quantised else values * deviation

    def _rescale(self, x: str, scales: np.ndarray, element: str) -> str:
        fractions, exponents = np.frexp(scales)
        zeros = [
            self.zero if each == "INT8" else np.zeros(1, np.int32) for each in (self.block.tensors[x]["type"], element)
        ]
        inputs = [x, (fractions * 2**31).astype(np.int32), (31 - exponents).astype(np.int8), *zeros]
        options = {"scale32": True, "rounding_mode": "DOUBLE_ROUND", "per_channel": scales.size > 1}
        return self.block.op("RESCALE", inputs, element, self.block.shape_of(x), **options)

    def _windows(self, x: str, size: int, stride: int) -> tuple[str, list[int], int]:
        """The input, its padding and the output's extent. The last stride must end where the padding does."""
        _, extent, _, channels = self.block.shape_of(x)
        count = -(-extent // stride)
        after = (count - 1) * stride + size - extent - size // 2
        if after < 0:
            shape = [1, extent + after, extent + after, channels]
            x = self.block.op("SLICE", [x, [0] * 4, shape], self.element, shape)
        return x, [size // 2, max(after, 0)] * 2, count

    def convolve(self, x: str, outputs: int | None, size: int, stride: int = 1) -> str:
        """Depthwise if `outputs` is None."""
        channels = self.block.shape_of(x)[3]
        x, pad, extent = self._windows(x, size, stride)
        shape = (outputs, size, size, channels) if outputs else (size, size, channels, 1)
        op, terms = ("CONV2D", size * size * channels) if outputs else ("DEPTHWISE_CONV2D", size * size)
        outputs = outputs or channels
        bias = self._values((outputs,), 0.1).astype(np.int32 if self.is_quantised else np.float32)
        inputs = [x, self._values(shape, terms**-0.5), bias, self.zero, self.zero * 0]
        options = {"pad": pad, "stride": [stride] * 2, "dilation": [1, 1], "acc_type": self.sum}
        y = self.block.op(op, inputs, self.sum, [1, extent, extent, outputs], **options)
        scales = self.random.uniform(1, 1.6, outputs) / 40 / terms**0.5
        return self._rescale(y, scales, "INT8") if self.is_quantised else y

    def relu(self, x: str, limit: float = np.inf) -> str:
        greatest = np.array(127 if self.is_quantised else limit, self.dtype).tobytes()
        options = {"min_val": self.zero.tobytes(), "max_val": greatest, "nan_mode": "PROPAGATE"}
        return self.block.op("CLAMP", [x], self.element, self.block.shape_of(x), **options)

    def add(self, *parts: str) -> str:
        if self.is_quantised:
            parts = tuple(self._rescale(x, np.array([0.45 * 2**20]), "INT32") for x in parts)
        y = self.block.op("ADD", parts, self.sum, self.block.shape_of(parts[0]))
        return self._rescale(y, np.array([1.7 / 2**20]), "INT8") if self.is_quantised else y

    def max_pool(self, x: str) -> str:
        x, pad, extent = self._windows(x, 3, 2)
        options = {"kernel": [3, 3], "stride": [2, 2], "pad": pad, "nan_mode": "PROPAGATE"}
        return self.block.op("MAX_POOL2D", [x], self.element, [1, extent, extent, self.block.shape_of(x)[3]], **options)

    def classify(self, x: str) -> Block:
        options = {"kernel": [7, 7], "stride": [1, 1], "pad": [0] * 4, "acc_type": self.sum}
        shape = [1, 1, 1, self.block.shape_of(x)[3]]
        x = self.block.op("AVG_POOL2D", [x, self.zero, self.zero], self.element, shape, **options)
        return self.block.returning(self.convolve(x, 1000, 1))


def resnet18(net: Network) -> Block:
    x = net.max_pool(net.relu(net.convolve(net.image, 64, 7, 2)))
    for width, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = net.convolve(net.relu(net.convolve(x, width, 3, stride)), width, 3)
        x = net.relu(net.add(y, x if stride == 1 else net.convolve(x, width, 1, stride)))
    return net.classify(x)


def mobilenet_v2(net: Network) -> Block:
    x = net.relu(net.convolve(net.image, 32, 3, 2), 6)
    for width, count, stride in ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for number in range(count):
            y = x if width == 16 else net.relu(net.convolve(x, 6 * net.block.shape_of(x)[3], 1), 6)
            y = net.convolve(net.relu(net.convolve(y, None, 3, 1 if number else stride), 6), width, 1)
            x = net.add(x, y) if number else y
    return net.classify(net.relu(net.convolve(x, 1280, 1), 6))


NETWORKS = {"ResNet-18": resnet18, "MobileNetV2": mobilenet_v2}


def checked_session(block: Block, descriptor: Path, threads: int) -> nputwin.InferenceSession:
    arm.model("--test_desc", descriptor, threads=threads, check=True)
    expected = np.load(descriptor.with_name(f"out-{block.outputs[0]}.npy"))
    session = nputwin.InferenceSession(descriptor.with_name("test.tosa"), threads=threads)
    assert len(np.unique(expected)) > 50, "the network's values have collapsed, so equal outputs would show nothing"
    tolerance = 0 if expected.dtype == np.int8 else 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(session.run(None, block.feed)[0], expected, rtol=0, atol=tolerance, strict=True)
    return session


def _compare(name: str, is_quantised: bool, descriptor: Path, block: Block, threads: int) -> Iterator[Result]:
    case, flags = f"TOSA {name}, {'int8' if is_quantised else 'float32'}", ["--test_desc", str(descriptor)]
    session = checked_session(block, descriptor, threads)
    contestants = {
        US: lambda: session.run(None, block.feed),
        ARM: lambda: arm.model(*flags, threads=threads, check=True),
        "loading": lambda: arm.model(*flags, "--eval=0", threads=threads, check=True),
    }
    if name == "ResNet-18":
        command = [sys.executable, "-m", "nputwin.cli.tosa", *flags, f"--threads={threads}"]
        contestants["command"] = lambda: run(command, check=True)
    times = interleave(contestants, rounds=5, runs=1)
    inference = [whole - loading for whole, loading in zip(times[ARM], times["loading"], strict=True)]
    yield Result(f"{case}, one inference", {US: times[US], ARM: inference}, 1 / 30)
    if "command" in times:
        yield Result(f"{case}, whole command", {US: times["command"], ARM: times[ARM]}, 0.7)


def tosa(threads: int) -> Iterator[Result]:
    """Arm's model runs only as a command, so the time that it takes to load is subtracted for one inference."""
    for name, build in NETWORKS.items():
        for is_quantised in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                block = build(Network(is_quantised))
                yield from _compare(name, is_quantised, block.save(Path(folder)), block, threads)


def mxfp(threads: int) -> Iterator[Result]:
    for element in ("FP8E4M3", "FP4E2M1"):
        with tempfile.TemporaryDirectory() as folder:
            block = mxfp_layer(element, 128, 768)
            flags = ["--test_desc", block.save(Path(folder), version=DRAFT)]
            session = nputwin.InferenceSession(Path(folder, "test.tosa"), threads=threads)
            contestants = {
                US: partial(session.run, None, block.feed),
                ARM: partial(arm.model, *flags, threads=threads, check=True),
                "loading": partial(arm.model, *flags, "--eval=0", threads=threads, check=True),
            }
            (found,) = contestants[US]()
            times = interleave(contestants, rounds=3, runs=1, warms=False)
            assert distance([found], [np.load(Path(folder, f"out-{block.outputs[0]}.npy"))]) < 0.05
        inference = [whole - loading for whole, loading in zip(times[ARM], times["loading"], strict=True)]
        yield Result(f"TOSA transformer layer, {element}, 128×768", {US: times[US], ARM: inference}, 1 / 30)
