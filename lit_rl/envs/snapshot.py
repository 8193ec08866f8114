"""Restoring environments that cannot be copied: seed them again and repeat their actions."""

from typing import Any

import numpy as np
import torch

from lit_rl.envs.vector import Envs

# Seeding an Atari game reloads its ROM, which costs as much as 300 steps, while restoring repeats
# every step since the last seed. This many steps between seeds keeps both costs small.
RESEED_AFTER = 3000


class Snapshot:
    """Each copy's latest seed, and the actions since."""

    def __init__(self, envs: Envs, rng: np.random.Generator) -> None:
        self.envs = envs
        self.rng = rng
        self.seeds = np.zeros(envs.count, np.int64)
        self.seeded_at = np.zeros(envs.count, np.int64)  # as a position in `actions`
        self.actions: list[np.ndarray] = []

    def start(self) -> np.ndarray:
        """Begin an episode in every copy."""
        self._draw_seeds(np.ones(self.envs.count, bool))
        return self.envs.reset(self.seeds)

    def record(self, actions: np.ndarray) -> None:
        if self.envs.restorable:
            self.actions.append(actions)

    def reseed(self, ended: np.ndarray, obs: np.ndarray) -> np.ndarray:
        """Reseed the copies that are between episodes and due for it. Returns what to act on."""
        due = ended & (len(self.actions) - self.seeded_at >= RESEED_AFTER)
        if not due.any():
            return obs
        self._draw_seeds(due)
        return self.envs.reset(self.seeds, due)

    def _draw_seeds(self, mask: np.ndarray) -> None:
        # Far from the seeds that evaluation uses.
        self.seeds[mask] = self.rng.integers(2**24, 2**31 - 1, mask.sum())
        self.seeded_at[mask] = len(self.actions)
        del self.actions[: self.seeded_at.min()]
        self.seeded_at -= self.seeded_at.min()

    def state_dict(self) -> dict[str, Any]:
        return {
            "seeds": self.seeds.tolist(),
            "seeded_at": self.seeded_at.tolist(),
            "actions": torch.from_numpy(np.array(self.actions)),
        }

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        """Bring the copies back and observe them, unless they may be real machines."""
        if not self.envs.restorable:
            return None
        self.seeds, self.seeded_at = np.array(state["seeds"]), np.array(state["seeded_at"])
        self.actions = list(state["actions"].numpy().copy())
        obs = self.envs.reset(self.seeds)
        for done, actions in enumerate(self.actions, start=1):
            obs = self.envs.step(actions).obs
            if (due := self.seeded_at == done).any():
                obs = self.envs.reset(self.seeds, due)
        return obs
