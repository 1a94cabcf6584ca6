"""Arguments that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Storage(StrEnum):
    float16 = "float16"
    bfloat16 = "bfloat16"


Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An .onnx, .tosa, .tflite or .ms file.", show_default=False)
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="An input in an .npy, .npz, .safetensors or .pb file. Repeat it for each one. "
        "Without a name: an archive or a folder that holds inputs by name.",
    ),
]
Cast = Annotated[bool, typer.Option("--cast", help="Convert inputs to the model's types, as float64 to float32.")]
Engine = Annotated[str, typer.Option(metavar="NAME", help="compiled, reference or float64.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="cpu, or cuda for an NVIDIA GPU.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Default: every processor that the process may use.")]
Strict = Annotated[bool, typer.Option("--strict", help="Round at every source operator.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="A file that registers custom operators.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Dump = Annotated[
    Path | None, typer.Option("--dump", metavar="DIR", help="Also write every intermediate there. Implies --strict.")
]
DumpOnly = Annotated[
    list[str] | None,
    typer.Option("--dump-only", metavar="PATTERN", help="Dump only values or nodes with such a name, as in '*/Conv'."),
]
Samples = Annotated[
    Path | None,
    typer.Option("--samples", metavar="DIR", help="A data set: an .npz, .safetensors or sub-folder for each sample."),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="With --samples: work on this Dask cluster.")]
Arithmetic = Annotated[
    str | None, typer.Option(metavar="NAME", help="For a .tflite file: litert (the default) or micro.")
]
Signature = Annotated[str | None, typer.Option(metavar="NAME", help="For a .tflite file: the function to run.")]
Saturate = Annotated[
    bool, typer.Option("--saturate", help="With --as: overflow gives the largest value, not infinity.")
]
