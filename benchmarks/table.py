"""Results as a Markdown table and as a chart."""

import statistics
from pathlib import Path

from benchmarks.timing import US, Result

HEADING = "| Case | Threads | nputwin | Best peer | Ratio (range) | Target | Also |\n" + "|---" * 7 + "|"

_SCALES = {"ms": 1e3, "µs": 1e6, "MB": 1e-6}


def table_row(threads: int, result: Result) -> str:
    def figure(name: str) -> str:
        return f"{_SCALES[result.unit] * result.median(name):.1f} {result.unit}"

    def spread(name: str) -> str:
        ratios = result.ratios_to(name)
        least, median, most = ratios[0], statistics.median(ratios), ratios[-1]
        if result.is_share:
            return f"{1 / median:.0%} ({1 / most:.0%}–{1 / least:.0%})"
        return f"{median:.2f} ({least:.2f}–{most:.2f})"

    peer, target = result.best_peer, ""
    if result.limit is not None:
        target = f"≥ {1 / result.limit:.0%}" if result.is_share else f"≤ {result.limit:.3g}"
        target += "".join(f" or ≤ {limit:.3g} of {name}" for name, limit in result.aside.items() if limit)
        target += ", met" if result.is_met else ", MISSED"
    others = [
        f"{name}: {figure(name)}" + (f", ratio {spread(name)}" if result.aside.get(name) else "")
        for name in result.rounds
        if name not in (US, peer)
    ]
    also = "; ".join(filter(None, [*others, result.note]))
    return f"| {result.case} | {threads} | {figure(US)} | {peer}: {figure(peer)} | {spread(peer)} | {target} | {also} |"


def draw(results: list[tuple[int, Result]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

    figure = Figure(figsize=(9, 1 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, (_, result) in enumerate(results):
        ratios, colour = result.ratios, "tab:blue" if result.limit is None or result.is_met else "tab:red"
        axes.plot([ratios[0], ratios[-1]], [row, row], color=colour, linewidth=1)
        axes.plot(statistics.median(ratios), row, "o", color=colour)
    axes.set_yticks(range(len(results)), [f"{r.case} ({n} thread{'s' * (n > 1)})" for n, r in results])
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="ours / the best peer's (less is better; red misses its target)")
    axes.set(ylim=(len(results), -1))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 1.5, 2, 3, 5, 7)), major_formatter=FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    figure.savefig(path, dpi=120)
