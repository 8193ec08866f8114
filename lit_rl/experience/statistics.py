"""The episodes of a run so far, from every rank."""

from collections.abc import Sequence

import torch
from torchmetrics import MeanMetric

from lit_rl.experience import WINDOW
from lit_rl.experience.collector import Episode
from lit_rl.state import Stateful


class EpisodeStatistics(Stateful):
    saved = ("count", "recent", "mean_return")

    def __init__(self) -> None:
        self.count = 0
        self.recent: list[float] = []
        self.mean_return: float | None = None  # of the last WINDOW episodes
        # Episodes arrive already gathered from every rank.
        self._mean = MeanMetric(sync_on_compute=False).set_dtype(torch.float64)

    @property
    def window_is_full(self) -> bool:
        return self.count >= WINDOW

    def add(self, episodes: Sequence[Episode]) -> None:
        if not episodes:
            return
        self.count += len(episodes)
        self.recent = (self.recent + [episode.score for episode in episodes])[-WINDOW:]
        self._mean.reset()
        self._mean.update(torch.tensor(self.recent, dtype=torch.float64))
        self.mean_return = self._mean.compute().item()
