"""Timing work that repeats."""

import time
from collections.abc import Callable

import psutil


class Clock:
    """Leaves out the first units of the work, and says when it has seen enough."""

    def __init__(self, settling: int, seconds: float) -> None:
        self.settling, self.seconds = settling, seconds
        self.first = self.last = (0, 0.0)

    def goes_on(self, done: int) -> bool:
        self.last = done, time.perf_counter()
        if self.first[0] < self.settling:
            self.first = self.last
        return self.last[1] - self.first[1] < self.seconds

    @property
    def each(self) -> float:
        return (self.last[1] - self.first[1]) / (self.last[0] - self.first[0])


class WholeRun:
    """Counts from the start of the process, so imports and compiling too, until so many steps."""

    def __init__(self, steps: int) -> None:
        self.steps, self.each = steps, 0.0

    def goes_on(self, done: int) -> bool:
        if done >= self.steps:
            self.each = time.time() - psutil.Process().create_time()
        return done < self.steps


def time_calls(call: Callable[[], object]) -> float:
    clock, done = Clock(settling=50, seconds=0.5), 0
    while clock.goes_on(done):
        call()
        done += 1
    return clock.each
