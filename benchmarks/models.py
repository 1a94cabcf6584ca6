"""Public models against general runtimes. The tests' catalogue exports them the first time."""

from collections.abc import Iterator, Sequence
from functools import partial

import nputwin
from benchmarks.peers import ONNX_RUNTIME, OPENVINO, PYTORCH, in_openvino, in_torch, named_extents, onnx_runtime
from benchmarks.timing import US, Result, geometric_mean, interleave, seconds
from tests.models import catalogue
from tests.models.agreement import distance, tolerance

TITLES = {
    "minilm": "MiniLM, 1×128",
    "minilm_8x256": "MiniLM, 8×256",
    "bert": "BERT-base, 1×128",
    "vit": "ViT-B/16",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "whisper_encoder": "Whisper-tiny's encoder",
    "gpt2": "GPT-2, a token after 63",
    "minilm_quantized": "MiniLM, int8, 1×128",
    "resnet18_qdq": "ResNet-18, int8",
}
EXACT = f"{ONNX_RUNTIME}, not saturating"

_TURN_SECONDS = 0.15


def is_int8(name: str) -> bool:
    return name.endswith(("quantized", "qdq", "qoperator"))


def real_models(threads: int, names: Sequence[str] = tuple(TITLES)) -> Iterator[Result]:
    """Against the faster of ONNX Runtime and OpenVINO. A part is any name in the catalogue."""
    results = []
    for name in names:
        results.append(_against_all(name, threads))
        yield results[-1]
    if len(results) > 1:
        yield geometric_mean(f"Geometric mean of {len(results)} models", results, 0.9)


def _against_all(name: str, threads: int) -> Result:
    """The peers are told the shapes beforehand, and we are not."""
    path, feed = catalogue.load(name)
    session = nputwin.InferenceSession(path, threads=threads)
    extents = named_extents(session, feed)
    contestants = {
        US: partial(session.run, None, feed),
        ONNX_RUNTIME: partial(onnx_runtime(path, threads, extents=extents).run, None, feed),
        OPENVINO: in_openvino(path, feed, threads),
    }
    if is_int8(name):
        contestants[EXACT] = partial(onnx_runtime(path, threads, exact=True, extents=extents).run, None, feed)
    elif (module := catalogue.in_torch(name)) is not None:
        contestants[PYTORCH] = in_torch(module, feed, threads)

    outputs = {runtime: contestant() for runtime, contestant in contestants.items()}
    expected = outputs.pop(EXACT if is_int8(name) else ONNX_RUNTIME)
    distances = {runtime: distance(arrays, expected) for runtime, arrays in outputs.items()}
    for runtime in [US] if is_int8(name) else distances:  # a peer that saturates is timed all the same, and reported
        assert distances[runtime] <= tolerance(name), (name, distances)
    note = "outputs differ from that one's by " + ", ".join(f"{x:.1%} ({runtime})" for runtime, x in distances.items())

    runs = round(_TURN_SECONDS / seconds(contestants[ONNX_RUNTIME]))
    times = interleave(contestants, rounds=7, runs=max(runs, 1), warms=runs > 0)
    return Result(TITLES.get(name, name), times, 1.1, aside={PYTORCH: None}, note=note if is_int8(name) else "")


def models(
    threads: int, names: Sequence[str] = tuple(x for x in catalogue.NAMES if x not in TITLES)
) -> Iterator[Result]:
    """The rest of the catalogue, against ONNX Runtime with int8 products that do not saturate."""
    for name in names:
        path, feed = catalogue.load(name)
        sessions = {
            US: nputwin.InferenceSession(path, threads=threads),
            ONNX_RUNTIME: onnx_runtime(path, threads, True),
        }
        contestants = {runtime: partial(session.run, None, feed) for runtime, session in sessions.items()}
        assert distance(*(contestant() for contestant in contestants.values())) <= tolerance(name), name
        yield Result(name, interleave(contestants, rounds=5, runs=1), 1.5)
