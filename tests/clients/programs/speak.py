"""Speak each argument after the first with Piper, without its random noise, between pauses of 1.5 seconds."""

import sys
import wave

from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json")))
pause = bytes(3 * voice.config.sample_rate)
with wave.open(sys.argv[1], "wb") as file:
    file.setparams((1, 2, voice.config.sample_rate, 0, "NONE", ""))
    file.writeframes(pause)
    for sentence in sys.argv[2:]:
        for chunk in voice.synthesize(sentence, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)):
            file.writeframes(chunk.audio_int16_bytes + pause)
