"""Writing files: never over one that the user did not give up, and never seen half written."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lit_rl.errors import UserError

HEAD = 4096  # bytes in which a signature is looked for
OUR_PICTURE = b"Software\0lit_rl"  # as a PNG file holds {"Software": "lit_rl"}


def check_output(
    path: str | Path,
    overwrite: bool = False,
    inputs: Iterable[str | Path] = (),
    signature: bytes | None = None,
) -> None:
    """The one rule for all that a command writes. Call it before the work, so that none is lost.

    A file is replaced only with `overwrite`, or if its `signature` shows that it is a summary
    which the same command made, and can make again. One of the `inputs` never is.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UserError(f"Cannot write {path}: it is a folder, or in a read-only one.")
    if not path.exists():
        return
    if any(os.path.exists(source) and path.samefile(source) for source in inputs):
        raise UserError(f"Cannot write {path}: this command reads it. Choose another name.")
    if not (overwrite or (signature and is_signed(path, signature))):
        raise UserError(f"{path} exists already. Move it, or add --overwrite to replace it.")


def is_signed(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature in file.read(HEAD)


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
