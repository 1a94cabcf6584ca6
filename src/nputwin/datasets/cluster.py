"""Calling a function for many items on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from nputwin.errors import InvalidInput, Unsupported

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_CONNECT_SECONDS = 10


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise Unsupported("--scheduler needs Dask: pip install 'nputwin[dask]'") from None
    if not address:
        raise InvalidInput("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InvalidInput(f"no Dask scheduler answers at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            warnings.warn(f"the scheduler at {address!r} has no workers; waiting for one", stacklevel=1)
        yield client


def results(
    client: Any, function: Callable[[Item], Answer], items: Sequence[Item], if_fatal: Callable[[Item], Answer]
) -> Iterator[Answer]:
    """As they come. Dask hands a dead worker's items to others; `if_fatal` answers for one that kills those too."""
    import distributed

    address = client.scheduler.address
    futures = dict(zip(client.map(function, items, pure=False), items, strict=True))
    for future in distributed.as_completed(futures, loop=client.loop):
        try:
            answer = future.result()
        except distributed.KilledWorker:
            answer = if_fatal(futures[future])
        except Exception as error:  # whatever a worker or the connection raised
            cause = "a worker cannot do the work" if future.status == "error" else "the work was cut off"
            raise InvalidInput(f"{address}: {cause}: {error}") from None
        future.release()  # or it would be done again if its worker died
        yield answer
