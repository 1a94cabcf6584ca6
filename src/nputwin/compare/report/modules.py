"""A result's rows, folded by the modules that they came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nputwin.compare.results import Row


@dataclass
class Module:
    name: str
    parts: "list[Module | Row]" = field(default_factory=list)
    children: "dict[str, Module]" = field(default_factory=dict)
    count: int = 0
    faults: int = 0
    worst: float = 0
    """The largest own error, in relative L2."""
    holds_first: bool = False
    """Whether the first fault is in it."""


def folded(rows: Iterable[Row]) -> Module:
    """Rows of no module stand together."""
    root = Module("")
    for row in rows:
        path = [root]
        for name in row.module.split(".") if row.module else [""]:
            if name not in path[-1].children:
                path[-1].children[name] = Module(name or "(no module)")
                path[-1].parts.append(path[-1].children[name])
            path.append(path[-1].children[name])
        path[-1].parts.append(row)
        is_first = row.fault is not None and not root.faults
        for module in path:
            module.count += 1
            module.faults += row.fault is not None
            module.worst = max(module.worst, row.own.relative_l2 if row.own else 0)
            module.holds_first |= is_first
    return root if any(root.children) else Module("")
