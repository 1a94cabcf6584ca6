"""Printing. Names come from users' files, so they are never read as markup or terminal commands."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 1


def printable(item: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(item))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line for each row, never wrapped or cut, so that the output can be searched."""
    from rich.cells import cell_len, set_cell_size  # `nputwin-tosa` prints no table, and starts once for each test

    lines = [list(headings), *([printable(cell).replace("\n", "\\n") for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


@contextmanager
def progress(doing: str | Callable[[], str]) -> Iterator[None]:
    """On a terminal, work that lasts shows what it is and how long it has taken."""
    done, started = threading.Event(), time.monotonic()

    def show() -> None:
        while not done.wait(_PATIENCE_SECONDS):
            text = printable(doing if isinstance(doing, str) else doing())
            print(f"\r{text}: {time.monotonic() - started:.0f} s", end="", file=sys.stderr, flush=True)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    if sys.stderr.isatty():
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.ident:
            thread.join()


def tracked(items: Sequence[T]) -> Iterable[T]:
    """With a progress bar, if errors go to a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, "Comparing", console=Console(stderr=True), transient=True)
