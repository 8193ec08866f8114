"""The signals that end a run, and waits that they may break into."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

ENDINGS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


class Stopped(BaseException):
    """Raised into a wait. A connection's own `except Exception` must not catch it."""


class Endings:
    """A signal breaks into a wait or a read, but never into a write."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._waiting = False
        self._earlier: dict[int, Any] = {}

    def catch(self) -> None:
        for kind in ENDINGS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(kind) is not signal.SIG_IGN:  # as under nohup
                self._earlier[kind] = signal.signal(kind, self._handle)

    def release(self) -> None:
        while self._earlier:
            signal.signal(*self._earlier.popitem())

    def _handle(self, kind: int, frame: FrameType | None) -> None:
        self.received = self.received or kind
        if self._waiting:
            self._waiting = False
            raise Stopped

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting = True
        try:
            if self.received:
                raise Stopped
            yield
        finally:
            self._waiting = False
