"""A signal as a request to stop training, which even an environment that hangs cannot ignore."""

import signal
import threading
from types import FrameType

from lit_rl.endings import Endings
from lit_rl.envs.failures import Abandoned, is_in_environment

GRACE = 5.0  # seconds that an environment has to finish its step, and again to close


class Signals(Endings):
    """Lightning's own SIGTERM handler saves nothing, and can hang with several ranks."""

    def __init__(self) -> None:
        super().__init__()
        self._released = threading.Event()
        self._reminder: threading.Thread | None = None
        self._overdue = False

    def release(self) -> None:
        if self._reminder:
            self._released.set()
            self._reminder.join()
            self._released.clear()
            self._reminder, self._overdue = None, False
        super().release()

    def _handle(self, kind: int, frame: FrameType | None) -> None:
        super()._handle(kind, frame)
        if signal.SIGINT in self._earlier:  # a second Ctrl-C does not wait
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._overdue and is_in_environment(frame):
            raise Abandoned(
                f"The environment was still busy {GRACE:g} s after "
                f"{signal.Signals(self.received or kind).name}, "
                "so the run stopped without its answer."
            )
        if not self._reminder and hasattr(signal, "pthread_kill"):
            self._reminder = threading.Thread(target=self._remind, daemon=True)
            self._reminder.start()

    def _remind(self) -> None:
        """Only a signal breaks into the main thread's wait."""
        while not self._released.wait(GRACE):
            self._overdue = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
