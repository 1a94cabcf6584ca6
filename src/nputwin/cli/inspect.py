"""`nputwin inspect`."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from nputwin.cli import options
from nputwin.cli.output import print_json, print_table
from nputwin.dialects import registry
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import Error, Unsupported
from nputwin.graph.types import PartialType
from nputwin.lowering.inference import infer_types


class Target(StrEnum):
    ascend = "ascend"
    nnrt = "nnrt"


def inspect(
    model: options.Model,
    target: Annotated[Target | None, typer.Option(help="Also report the limits that only this device has.")] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
    signature: options.Signature = None,
) -> None:
    """Show each node's inferred types and shapes, and every unsupported operator."""
    load_plugins(plugins or ())
    graph = read_model(ModelFile(model, signature=signature))
    try:
        calls = [registry.bind(node, operator) for node in graph.nodes if (operator := registry.find(node))]
        inferred = infer_types(calls, graph.inputs, registry.constant_values(graph.constants))
    except Error as error:
        raise error._at(graph.origin) from None
    supported, missing = {call.node for call in calls}, registry.unregistered(graph.nodes)
    types = {name: PartialType() for node in graph.nodes for name in node.outputs} | inferred
    findings, unchecked = list[dict[str, Any]](), 0
    if target is Target.nnrt:  # a dialect is imported only when it is needed
        from nputwin.nnrt._fallbacks import fallbacks

        refused, unchecked = fallbacks(graph, types)
        findings = [finding._asdict() for finding in refused]
    elif target is Target.ascend:
        from nputwin.dialects.ascend.device.auditing import audit, without_limits

        findings = [finding._asdict() for finding in audit(calls, types, graph.constants)]
        unchecked = without_limits(calls) + len(graph.nodes) - len(calls)

    if as_json:
        nodes = [
            {
                "name": node.label,
                "domain": node.domain,
                "op_type": node.op_type,
                "supported": node in supported,
                "outputs": _described(node.outputs, types),
            }
            for node in graph.nodes
        ]
        report = {
            "inputs": _described(graph.inputs, types),
            "nodes": nodes,
            "outputs": _described(graph.outputs, types),
        }
        print_json(report if target is None else report | {"limits": findings, "unchecked": unchecked})
    else:
        rows = [(name, "(input)", str(type_)) for name, type_ in graph.inputs.items()]
        for node in graph.nodes:
            results = ", ".join(str(types[name]) for name in node.outputs if name)
            rows.append((node.label, node.qualified_type, results if node in supported else "not supported"))
        print_table(("name", "operator", "type"), [*rows, *((x, "(output)", types[x]) for x in graph.outputs)])
        if findings:
            print()
            print_table(list(findings[0]), [list(finding.values()) for finding in findings])
        elif target is not None:
            print(f"\nNo node breaks a known limit of {target}.")
        if unchecked:
            reason = (
                "only a run can tell their operands' ranks" if target is Target.nnrt else "they have no known limits"
            )
            print(f"{unchecked:,} of {len(graph.nodes):,} nodes could not be checked: {reason}.")
    if missing:
        raise Unsupported("\n  ".join(missing))._at(graph.origin)


def _described(names: Iterable[str], types: Mapping[str, PartialType]) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": types[name].dtype and str(types[name].dtype), "shape": types[name].plain_shape}
        for name in names
        if name
    ]
