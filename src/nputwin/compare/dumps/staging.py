"""Writing several files so that a failure leaves none half-written."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nputwin.errors import InvalidInput

STAGING_PREFIX = ".partial-"


@contextmanager
def staging_in(folder: Path, what: str) -> Iterator[Path]:
    """A scratch folder inside `folder`, from which the caller moves the files once all are written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=STAGING_PREFIX) as staging:
            yield Path(staging)
    except OSError as error:
        raise InvalidInput(f"{folder}: {what} cannot be written there: {error.strerror or error}") from None
