"""Writing a file so that it is never seen half written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write in place of `path`. It takes that name only if nothing goes wrong."""
    partial = path.with_name(f".{path.stem}.partial{path.suffix.lower()}")  # writers go by suffix
    try:
        yield partial
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
