"""Render the arguments as lines of text, read them with RapidOCR, and print what it found as JSON."""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

lines = sys.argv[1:]
image = Image.new("RGB", (480, 16 + 48 * len(lines)), "white")
for row, line in enumerate(lines):
    ImageDraw.Draw(image).text((12, 12 + 48 * row), line, "black", ImageFont.load_default(28))
# By default the detector enlarges an image until its shorter side has 736 pixels.
found = RapidOCR(params={"Det.limit_side_len": 96})(np.asarray(image))
results = {"texts": found.txts, "scores": list(map(float, found.scores)), "boxes": found.boxes.tolist()}
print(json.dumps({"runtime": onnxruntime.__name__, **results}))
