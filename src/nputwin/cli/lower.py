"""`nputwin lower`."""

from pathlib import Path
from typing import Annotated

import typer

from nputwin.cli import options
from nputwin.cli.output import print_json, print_table
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile


def lower(
    model: options.Model,
    path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="Where to write the model.")],
    version: Annotated[
        int | None, typer.Option("--opset", metavar="N", help="Write this opset, from 11 up. Default: the model's own.")
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
    arithmetic: options.Arithmetic = None,
    signature: options.Signature = None,
) -> None:
    """Write the same model in standard ONNX, for any other runtime."""
    from nputwin.export import lower_model, save_model  # onnx is slow to import

    load_plugins(plugins or ())
    plain = lower_model(ModelFile(model, arithmetic, signature), version)
    files = list(map(str, save_model(plain, path)))
    opset, count = plain.opset_import[0].version, len(plain.graph.node)
    if as_json:
        print_json({"files": files, "opset": opset, "nodes": count})
    else:
        print_table(("file", "opset", "nodes"), [(", ".join(files), opset, count)])
