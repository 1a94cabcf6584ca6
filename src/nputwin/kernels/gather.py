"""`gather`: look-ups by indices from data, fused with the elementwise work around them.

Every index is checked before it is followed. One that is the same along the last axis, as in an embedding, is
checked once for a row, which is then read as whole vectors. The loop nest is `map`'s.
"""

from nputwin.kernels.group import Group
from nputwin.kernels.map import tile

NAME = "gather"

__all__ = ["NAME", "supports", "tile"]


def supports(group: Group) -> str | None:
    if group.anchor is not None or group.inner:
        return "it takes only look-ups and elementwise work"
    return None if any(term.op == "bound" for term in group.terms) else "there is no look-up"
