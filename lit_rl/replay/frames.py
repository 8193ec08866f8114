"""Every image or vector that replay holds, each stored once."""

from collections import deque
from typing import Any

import numpy as np
import torch

from lit_rl.replay.mirror import Mirror

BLANK = 0  # the frame of zeros that pads a stack at the start of an episode
SHORT_EPISODE = 128  # steps


class FrameStore:
    """Frames by number. Each one lasts for `lifetime` calls of `add`.

    Every step adds one frame for each environment, so those fill a ring. An episode's first frame
    is one more; those follow the ring, in an area that grows to hold as many as are alive at once.
    """

    def __init__(self, lifetime: int, envs: int, shape: tuple[int, ...], dtype: str) -> None:
        self.lifetime = lifetime
        self.added = 0
        self._ring = 1 + np.arange(envs)
        self._ring_end = 1 + lifetime * envs
        self._firsts: deque[tuple[int, int]] = deque()  # (when added, number), oldest first
        # Room that is never written costs nothing, whereas growing can take seconds.
        firsts = (2 + lifetime // SHORT_EPISODE) * envs
        self.frames = np.zeros((self._ring_end + firsts, *shape), dtype)
        self.mirror: Mirror | None = None

    def serve(self, device: torch.device) -> None:
        """From now on `take` gives frames on this device, if they fit there."""
        self.mirror = None  # first, to free its memory
        self.mirror = Mirror.where_it_pays(self.frames, device)
        if self.mirror:
            self.mirror.stale.update(self._in_use())

    def take(self, numbers: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
        """The frames, as rows of this shape."""
        if self.mirror:
            return self.mirror.take(numbers.ravel()).view(-1, *shape)
        return torch.from_numpy(self.frames.take(numbers, 0).reshape(-1, *shape))

    def add(self, frames: np.ndarray) -> np.ndarray:
        """Store one frame for each environment, and return their numbers."""
        offset = self.added % self.lifetime * len(frames)
        self._put(1 + offset, frames)
        self.added += 1
        return self._ring + offset

    def add_first(self, frame: np.ndarray) -> int:
        if self._firsts and self._firsts[0][0] + self.lifetime <= self.added:
            number = self._firsts.popleft()[1]
        else:
            number = self._ring_end + len(self._firsts)
            self._make_room(len(self._firsts) + 1)
        self._put(number, frame[None])
        self._firsts.append((self.added, number))
        return number

    def fill(self, frames: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Store all that it will ever hold, and return their numbers."""
        self._make_room(len(firsts))
        self._put(1, frames)
        self._put(self._ring_end, firsts)
        return 1 + np.arange(len(frames)), self._ring_end + np.arange(len(firsts))

    def _put(self, start: int, frames: np.ndarray) -> None:
        self.frames[start : (stop := start + len(frames))] = frames
        if self.mirror:
            self.mirror.stale.add((start, stop))

    def _in_use(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Where the ring's frames start and stop, and the first frames."""
        filled = 1 + min(self.added, self.lifetime) * len(self._ring)
        return (0, filled), (self._ring_end, self._ring_end + len(self._firsts))

    def _make_room(self, firsts: int) -> None:
        if self._ring_end + firsts > len(self.frames):
            # In place where the system can: a copy doubles the memory.
            size = self._ring_end + firsts + firsts // 4
            self.frames.resize((size, *self.frames.shape[1:]), refcheck=False)
            if self.mirror:
                self.serve(self.mirror.copy.device)

    def state_dict(self) -> dict[str, Any]:
        ring, firsts = (torch.from_numpy(self.frames[slice(*part)]) for part in self._in_use())
        return {
            "added": self.added,
            "ring": ring,
            "first_frames": firsts,
            "firsts": torch.tensor(self._firsts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self._firsts = deque(map(tuple, state["firsts"].tolist()))
        self._make_room(len(self._firsts))
        self._put(0, state["ring"].numpy())
        self._put(self._ring_end, state["first_frames"].numpy())
