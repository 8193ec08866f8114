"""Atari games on ALE's native vector environment, which emulates on its own threads."""

from typing import Any

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box

from lit_rl.envs.interface import describe
from lit_rl.envs.vector import Envs, Outcome
from lit_rl.errors import UserError, require

# Changing these would clip scores, cut games short or break the frame stack.
FIXED: dict[str, Any] = {
    "autoreset_mode": "SameStep",
    "reward_clipping": False,
    "episodic_life": False,
    "life_loss_info": False,
    "grayscale": True,
    "continuous": False,
    "batch_size": 0,
}
SCREEN: dict[str, Any] = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}


class AtariEnvs(Envs):
    vector: AtariVectorEnv

    def __init__(
        self,
        settings: dict[str, Any],
        count: int,
        allowed: list[Any] | None,
        crop_rows: list[int] | None,
        lives_matter: bool,
    ) -> None:
        for key, value in FIXED.items():
            if settings.get(key, value) != value:
                raise UserError(f"env.kwargs.{key} cannot be changed from {value!r}.")
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.vector = vector = AtariVectorEnv(num_envs=count, **settings | FIXED)
        self.count = count
        depth, height, width = vector.single_observation_space.shape or ()
        rows = crop_rows or [0, height]
        fits = len(rows) == 2 and 0 <= rows[0] < rows[1] <= height
        require(fits, "env.crop_rows", rows, f"a first and a last row, from 0 to {height}")
        self._rows = slice(*rows)
        seen = Box(0, 255, (depth, rows[1] - rows[0], width), np.uint8)
        self.interface = describe(seen, vector.single_action_space, allowed, stacked=True)
        self.fps = 60 / settings.get("frameskip", 4)
        self._lives_matter = lives_matter

    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        if mask is None:
            obs, info = self.vector.reset(seed=seeds)
        else:
            obs, info = self.vector.reset(seed=seeds[mask], options={"reset_mask": mask})
        self._lives = info["lives"]
        return obs[:, :, self._rows]

    def send(self, actions: np.ndarray) -> None:
        self.vector.send(actions)

    def receive(self) -> Outcome:
        obs, reward, terminal, truncated, info = self.vector.recv()
        ended = terminal | truncated
        next_obs = obs
        if ended.any():
            next_obs = obs.copy()
            next_obs[ended] = info["final_obs"][ended]
        if self._lives_matter:
            terminal = terminal | ((info["lives"] < self._lives) & ~ended)
        self._lives = info["lives"]
        return Outcome(next_obs[:, :, self._rows], reward, terminal, ended, obs[:, :, self._rows])

    def close(self) -> None:
        """ALE has no close of its own, and complains at exit of any emulator still alive."""
        for name in ("vector", "_twin"):
            vars(self).pop(name, None)


class FilmedAtari(AtariEnvs):
    """One game that can be rendered: a twin in full colour gets the same seeds and actions."""

    def __init__(
        self, settings: dict[str, Any], allowed: list[Any] | None, crop_rows: list[int] | None
    ) -> None:
        super().__init__(settings, 1, allowed, crop_rows, lives_matter=False)
        self._twin = AtariVectorEnv(num_envs=1, **settings | FIXED | SCREEN)

    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        self._screens = self._twin.reset(seed=seeds)[0]
        return super().reset(seeds)

    def send(self, actions: np.ndarray) -> None:
        super().send(actions)
        self._screens = self._twin.step(actions)[0]

    def render(self) -> np.ndarray:
        return self._screens[0, 0]
