"""Finding the benchmarks, and running one on a number of threads.

A case is any function in this folder whose first parameter is `threads` and that returns `Iterator[Result]`. If it
has a second, that takes the names of the parts to run.
"""

import ast
import os
from importlib import import_module
from pathlib import Path

from benchmarks import timing
from benchmarks.table import table_row

# Read and not imported, since no library may count the processors before `measure` has chosen them.
_FOUND = [
    (path.stem, node)
    for path in sorted(Path(__file__).parent.glob("*.py"))
    for node in ast.parse(path.read_bytes()).body
    if isinstance(node, ast.FunctionDef) and node.returns and ast.unparse(node.returns) == "Iterator[Result]"
    if [argument.arg for argument in node.args.args[:1]] == ["threads"] and not node.name.startswith("_")
]
CASES = {node.name: module for module, node in _FOUND}
WITH_PARTS = [node.name for _, node in _FOUND if len(node.args.args) > 1]


def measure(case: str, threads: int, checking_only: bool) -> list[timing.Result]:
    """In a new process. `case` is a name, or `NAME:PART,PART`. Each row is printed as soon as it is measured."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ.update(OMP_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))
    # NumPy asks for huge pages by itself. Without them, most of PyTorch's time on a large result is page faults.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    os.environ.pop("OPENBLAS_CORETYPE", None)
    timing.checking_only = checking_only
    name, _, parts = case.partition(":")
    function, results = getattr(import_module(f"benchmarks.{CASES[name]}"), name), []
    for result in function(threads, parts.split(",")) if parts else function(threads):
        print(table_row(threads, result), flush=True)
        results.append(result)
    return results
