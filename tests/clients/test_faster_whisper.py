"""faster-whisper's voice activity detector, on speech that Piper, another caller of ONNX Runtime, makes."""

import wave

import numpy as np
import pytest

from tests.clients.environments import PROGRAMS
from tests.clients.on_both_runtimes import on_both_runtimes

REQUIREMENTS = ["faster-whisper==1.2.1", "piper-tts==1.3.0"]
SENTENCES = ["The train leaves at nine.", "Please mind the gap."]


@pytest.fixture(scope="module")
def speech(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("speech") / "speech.wav"
    client.run(PROGRAMS / "speak.py", path, *SENTENCES)
    return path


def samples(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15


def test_speech_is_found_where_onnx_runtime_finds_it(client, speech):
    ours, theirs = on_both_runtimes(client, "find_speech.py", speech)
    assert len(theirs["spans"]) == len(SENTENCES)
    assert ours["spans"] == theirs["spans"]
    np.testing.assert_allclose(ours["chances"], theirs["chances"], atol=1e-4)


def test_piper_speaks_as_on_onnx_runtime(client, speech, tmp_path):
    client.run(PROGRAMS / "speak.py", tmp_path / "ours.wav", *SENTENCES, stand_in="onnxruntime")
    np.testing.assert_allclose(samples(tmp_path / "ours.wav"), samples(speech), atol=1e-3)
