"""An operator's log as a source of batches."""

import numpy as np
import torch

from lit_rl.logs import OperatorLog
from lit_rl.replay.batch import Batch


class LogReplay:
    """One-step transitions. Those of a log without rewards have no weight in a value loss."""

    def __init__(self, log: OperatorLog, gamma: float) -> None:
        self.has_rewards = log.rewards is not None
        rewards = np.zeros(len(log), np.float32) if log.rewards is None else log.rewards
        discounts = np.where(log.terminated, np.float32(0), np.float32(gamma))
        self.columns = log.observations, log.actions, rewards, discounts, log.next_observations

    def __len__(self) -> int:
        return len(self.columns[0])

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return self._gather(rng.integers(len(self), size=count))

    def mix_into(self, batch: Batch, count: int, rng: np.random.Generator) -> Batch:
        """Put a sample in place of the batch's first rows, which unties it from replay's slots."""
        rows = rng.integers(len(self), size=count)
        for part, column in zip(batch[:5], self.columns, strict=True):
            part.numpy()[:count] = column.take(rows, 0)
        weight = None if self.has_rewards else (torch.arange(len(batch.reward)) >= count).float()
        return Batch(*batch[:5], weight=weight)

    def spread(self, most: int) -> Batch:
        """Every transition, or `most` of them evenly spaced."""
        return self._gather(np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int))

    def _gather(self, rows: np.ndarray) -> Batch:
        obs, action, reward, discount, next_obs = (
            torch.from_numpy(column.take(rows, 0)) for column in self.columns
        )
        weight = None if self.has_rewards else torch.zeros(len(rows))
        return Batch(obs, action, reward, discount, next_obs, weight=weight)
