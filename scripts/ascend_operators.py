"""Writes docs/ascend-operators.md from the operators' signatures, docstrings and device limits."""

import inspect
import re
from pathlib import Path

from nputwin import npu
from nputwin.dialects.ascend import dialect
from nputwin.dialects.ascend.device.limits import LIMITS
from nputwin.dialects.operator import Operator

PAGE = Path(__file__).parents[1] / "docs" / "ascend-operators.md"

_INTRODUCTION = """\
# Ascend operators

<!-- Written by `python scripts/ascend_operators.py` from the operators' docstrings. -->

[Ascend](ascend.md) says how these operators are read and called. In each entry:

- **Source** is the upstream repository and file that give the meaning.
- **Inferred** is what upstream does not state, and **Refused** what it leaves undefined, which is an error here.
- **Device limits** do not stop nputwin from running a model. A2 and A3 are the Atlas 910B-class chips.
  [`nputwin inspect --target ascend`](command-line.md#device-limits) reports them.

`?` marks an optional input. An attribute with no default is required.
"""


def _code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _with_helpers(function: object) -> str:
    """Its source, and that of the private functions of its module that it calls."""
    text, module = inspect.getsource(function), vars(inspect.getmodule(function))
    return text + "".join(
        inspect.getsource(module[name]) for name in re.findall(r"[ (](_\w+)\(", text) if name in module
    )


def _entry(operators: list[Operator]) -> str:
    """For one definition, under each of its names."""
    first, names = operators[0], [operator.op_type for operator in operators]
    meaning, *notes = re.split(r"^(?=(?:Source|Inferred|Refused):)", inspect.getdoc(first.function), flags=re.MULTILINE)
    defaults = {name: first.attributes[name].default for name in first.attribute_names}
    sources = {name: _with_helpers(getattr(npu, name)) for name in sorted(npu.__all__)}
    facts = {
        "Also named": names[1:],
        "Functions": [name for name, text in sources.items() if any(f'"{op_type}"' in text for op_type in names)],
        "Inputs": [
            x.name + ("..." if x.kind is x.VAR_POSITIONAL else "?" * first.is_optional(position))
            for position, x in enumerate(first.inputs)
        ],
        "Outputs": list(first.outputs or ()),
        "Attributes": [name if x is inspect.Parameter.empty else f"{name}={x!r}" for name, x in defaults.items()],
    }
    lines = [f"- **{label}:** {_code(items)}" for label, items in facts.items() if items]
    lines += [re.sub(r"^(\w+:)", r"- **\1**", note.strip()).replace("\n", "\n  ") for note in notes]
    limits = (limit for name in names for limit in LIMITS.get(name, ()))
    if rules := dict.fromkeys(x.rule if x.chips == "all" else f"{x.rule} ({x.chips})" for x in limits):
        lines += ["- **Device limits:**", *(f"  - {rule}" for rule in rules)]
    return "\n".join([f"## {names[0]}", "", meaning.strip(), "", *lines, ""])


def page() -> str:
    definitions: dict[object, list[Operator]] = {}
    for *_, newest in dialect.operators.values():
        definitions.setdefault(newest.function, []).append(newest)
    ordered = sorted(definitions.values(), key=lambda operators: operators[0].op_type.removeprefix("NPU").lower())
    return "\n".join([_INTRODUCTION, *map(_entry, ordered)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
