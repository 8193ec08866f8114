"""Writing a file so that it is never seen half written."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, locked: bool = False) -> Iterator[Path]:
    """A file to write in place of `path`. It takes that name only if nothing goes wrong.

    Each writer has its own, so the last to finish wins whole. Where a lock keeps other writers
    out, `locked` uses one name every time, which writes over whatever a kill left behind.
    """
    writer = "" if locked else f".{uuid.uuid4().hex[:8]}"
    # Libraries choose the format by the suffix.
    partial = path.with_name(f".{path.stem}{writer}.partial{path.suffix.lower()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
