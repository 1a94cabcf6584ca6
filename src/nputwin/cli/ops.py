"""`nputwin ops`."""

from nputwin.cli import options
from nputwin.cli.output import print_json, print_table
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.registry import all_dialects


def ops(plugins: options.Plugins = None, as_json: options.Json = False) -> None:
    """List the supported operators, with the inputs and attributes of their newest version."""
    load_plugins(plugins or ())
    rows = [
        {
            "dialect": dialect.name,
            "domain": dialect.domains[0],
            "op_type": op_type,
            "inputs": [
                x.name + ("..." if x.kind is x.VAR_POSITIONAL else "?" * newest.is_optional(i))
                for i, x in enumerate(newest.inputs)
            ],
            "attributes": newest.attribute_names,
        }
        for dialect in all_dialects()
        for op_type, (*_, newest) in sorted(dialect.operators.items())
    ]
    if as_json:
        print_json({"operators": rows})
    else:
        lines = ([x if isinstance(x, str) else ", ".join(x) for x in row.values()] for row in rows)
        print_table(("dialect", "domain", "operator", "inputs", "attributes"), lines)
