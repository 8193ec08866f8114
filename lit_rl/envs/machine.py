"""An environment that may be a real machine, whose `step` waits for the next reading."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import numpy as np

from lit_rl.envs.failures import guarded
from lit_rl.envs.vector import Envs, Outcome


class Machine(Envs):
    """Waits on a thread of its own, so that learning happens then, and not after the reading.

    Every call is made on that one thread, since a connection may belong to the thread that made it.
    """

    restorable = False

    def __init__(self, open_envs: Callable[[], Envs]) -> None:
        self._jobs: SimpleQueue[tuple[Future, Callable[[], Any]] | None] = SimpleQueue()
        self._taken: SimpleQueue[None] = SimpleQueue()
        self._closed = self._given_up = False
        # Not an executor's thread, which Python would wait for at exit even if it hangs.
        threading.Thread(target=self._serve, name="environment", daemon=True).start()
        try:
            self._envs: Envs = self._start(open_envs).result()
        except BaseException:
            self._jobs.put(None)
            raise
        for name in ("count", "interface", "fps", "has_time_limit"):
            setattr(self, name, getattr(self._envs, name))

    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        return self._wait(self._start(lambda: self._envs.reset(seeds, mask)))

    def send(self, actions: np.ndarray) -> None:
        self._step = self._start(lambda: self._envs.step(actions))

    def receive(self) -> Outcome:
        return self._wait(self._step)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._given_up:  # its thread is stuck
            self._envs.close()
        else:
            self._wait(self._start(self._envs.close))
        self._jobs.put(None)

    def _start(self, job: Callable[[], Any]) -> Future:
        """Returns once the job is under way, so that an action leaves before any update begins."""
        answer: Future = Future()
        self._jobs.put((answer, job))
        guarded(self._taken.get)
        return answer

    def _wait(self, answer: Future) -> Any:
        try:
            return guarded(answer.result)
        finally:
            self._given_up = not answer.done()

    def _serve(self) -> None:
        for answer, job in iter(self._jobs.get, None):
            self._taken.put(None)
            try:
                answer.set_result(job())
            except BaseException as error:
                answer.set_exception(error)
