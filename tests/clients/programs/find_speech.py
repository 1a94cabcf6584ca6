"""Find speech in a sound file with faster-whisper's voice activity detector, and print it as JSON."""

import json
import sys

import onnxruntime
from faster_whisper import decode_audio
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

audio = decode_audio(sys.argv[1])
spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=500, speech_pad_ms=30))
chances = get_vad_model()(audio[: len(audio) // 512 * 512]).ravel().tolist()
print(json.dumps({"runtime": onnxruntime.__name__, "spans": spans, "chances": chances}))
