"""Every image or vector that replay holds, each stored once."""

from collections import deque
from typing import Any

import numpy as np
import torch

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

    def add(self, frames: np.ndarray) -> np.ndarray:
        """Store one frame for each environment, and return their numbers."""
        offset = self.added % self.lifetime * len(frames)
        self.frames[1 + offset : 1 + offset + len(frames)] = frames
        self.added += 1
        return self._ring + offset

    def add_first(self, frame: np.ndarray) -> int:
        if self._firsts and self._firsts[0][0] + self.lifetime <= self.added:
            number = self._firsts.popleft()[1]
        else:
            number = self._ring_end + len(self._firsts)
            self._make_room(len(self._firsts) + 1)
        self.frames[number] = frame
        self._firsts.append((self.added, number))
        return number

    def fill(self, frames: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Store all that it will ever hold, and return their numbers."""
        self._make_room(len(firsts))
        self.frames[1 : 1 + len(frames)] = frames
        self.frames[self._ring_end :][: len(firsts)] = firsts
        return 1 + np.arange(len(frames)), self._ring_end + np.arange(len(firsts))

    def _make_room(self, firsts: int) -> None:
        if self._ring_end + firsts > len(self.frames):
            # In place where the system can: a copy doubles the memory.
            size = self._ring_end + firsts + firsts // 4
            self.frames.resize((size, *self.frames.shape[1:]), refcheck=False)

    def state_dict(self) -> dict[str, Any]:
        filled = 1 + min(self.added, self.lifetime) * len(self._ring)
        return {
            "added": self.added,
            "ring": torch.from_numpy(self.frames[:filled]),
            "first_frames": torch.from_numpy(self.frames[self._ring_end :][: len(self._firsts)]),
            "firsts": torch.tensor(self._firsts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self._firsts = deque(map(tuple, state["firsts"].tolist()))
        self._make_room(len(self._firsts))
        self.frames[: len(state["ring"])] = state["ring"].numpy()
        self.frames[self._ring_end :][: len(self._firsts)] = state["first_frames"].numpy()
