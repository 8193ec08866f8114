"""A copy of replay's frames on a GPU, so that each crosses once and not in every batch."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

SMALL_FRAME = 1024  # bytes: a batch of smaller ones crosses as quickly as their numbers do
MOST_MEMORY = 0.5  # of what is free, which leaves the rest to the networks


class Mirror:
    """The host's array stays the original, which is what is saved."""

    def __init__(self, frames: np.ndarray, device: torch.device) -> None:
        self.original = frames
        self.copy = torch.empty_like(torch.from_numpy(frames), device=device)
        self.stale: set[tuple[int, int]] = set()  # starts and stops

    @classmethod
    def where_it_pays(cls, frames: np.ndarray, device: torch.device) -> Mirror | None:
        if device.type == "cuda" and frames[0].nbytes >= SMALL_FRAME:
            torch.cuda.empty_cache()  # or an earlier copy would count as in use
            free, _ = torch.cuda.mem_get_info(device)
            if frames.nbytes <= MOST_MEMORY * free:
                with suppress(torch.OutOfMemoryError):  # another process was quicker
                    return cls(frames, device)
        return None

    def take(self, numbers: np.ndarray) -> Tensor:
        """New frames cross only now, when the device has just given its actions and is idle."""
        while self.stale:
            rows = slice(*self.stale.pop())
            self.copy[rows].copy_(torch.from_numpy(self.original[rows]), non_blocking=True)
        index = torch.from_numpy(numbers).to(self.copy.device, non_blocking=True)
        return self.copy.index_select(0, index)
