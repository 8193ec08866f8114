"""A second process of low priority, for work that the first should not wait for."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import psutil
from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from lit_rl.endings import ENDINGS


class Worker:
    """After `patience` seconds without a job, its process ends and so gives its memory back."""

    def __init__(self, patience: float | None = None) -> None:
        self.patience = patience
        self._pool: Any = None

    def start(self, job: Callable[..., Any], *arguments: Any) -> Future:
        # Unlike the standard library's, this pool does not run the user's script again.
        self._pool = self._pool or ProcessPoolExecutor(
            1,
            timeout=self.patience,
            initializer=_prepare,
            initargs=(os.getpid(),),
            env={"OMP_NUM_THREADS": "1"},
        )
        return self._pool.submit(job, *arguments)

    def stop(self) -> None:
        """The next job gets a new process."""
        if pool := self._pool:
            self._pool = None
            pool.shutdown(kill_workers=True)


def _prepare(parent: int) -> None:
    def follow() -> None:
        psutil.wait_procs([psutil.Process(parent)])
        os._exit(0)

    threading.Thread(target=follow, daemon=True).start()
    for kind in ENDINGS:  # a terminal sends them to both, and the other then ends this one
        signal.signal(kind, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
