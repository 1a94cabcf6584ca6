"""A repair as one self-contained HTML page."""

import math
from functools import partial

from nputwin.compare.report.page import LEFT, RIGHT, height_of, rendered
from nputwin.repair.search import Repair


def html_page(repair: Repair, model: str, narrow: str, bound: float) -> str:
    error, decade = max(repair.searched.error, repair.checked.error), round(math.log10(bound))
    height = partial(height_of, least=decade - 2, greatest=decade + 2)
    verdict = "meets" if error <= bound else "misses"
    return rendered(
        __package__,
        "report.html",
        repair=repair,
        model=model,
        bound=bound,
        is_fine=error <= bound,
        headline=f"With {repair.narrow_share:.0%} of its products {narrow}, the model {verdict} the bound of {bound:g}",
        chosen=(1 - repair.narrow_share, error),
        ticks=[(f"1e{n}", height(10.0**n)) for n in range(decade - 2, decade + 3)],
        place=lambda share, error: (round(LEFT + share * (RIGHT - LEFT), 1), height(error)),
    )
