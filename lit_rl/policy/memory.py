"""Keeping a state's past from one step to the next."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from lit_rl.past import Past
from lit_rl.policy.rules import Rules


def first_state(past: Past, readings: Tensor, levers: Tensor) -> Tensor:
    """As if all had stood so for ever."""
    return torch.cat([readings] * (past.earlier_readings + 1) + [levers] * past.earlier_levers, -1)


def next_state(past: Past, state: Tensor, levers: Tensor, readings: Tensor) -> Tensor:
    """After a step with the levers so, which led to these readings."""
    earlier_readings, earlier_levers = past.depths
    if not earlier_readings and not earlier_levers:
        return readings
    width, count = len(past.readings), len(past.levers) * bool(earlier_levers)
    sizes = [width * earlier_readings, width, count * (earlier_levers - 1), count]
    kept_readings, _, kept_levers, _ = state.split_with_sizes(sizes, -1)
    return torch.cat([readings, kept_readings, *(levers, kept_levers)[: 2 * count]], -1)


class AsInTheLog(gym.Wrapper):
    """Gives an environment's readings the past that a policy needs, and holds it to the rules.

    An environment does not tell where its levers stand, so each episode takes them to be at `rest`.
    """

    def __init__(
        self,
        env: gym.Env,
        names: list[str],
        levers: dict[str, list[float]],
        rules: dict[str, dict[str, Any]],
        rest: list[float],
        history: int,
    ) -> None:
        super().__init__(env)
        self.past, self.rest = Past.of(names, list(levers)), torch.tensor([rest])
        self.rules = Rules(self.past, rules, *torch.tensor([*levers.values()]).T)
        width, given = len(self.past.readings), gym.spaces.flatdim(env.observation_space)
        if given not in (width, width * history) or not isinstance(
            env.action_space, gym.spaces.Box
        ):
            raise ValueError(
                f"the log has the readings {', '.join(self.past.readings)} and levers with a "
                f"range, and the environment has {given} readings and {env.action_space}"
            )
        if (count := gym.spaces.flatdim(env.action_space)) != len(levers):
            raise ValueError(f"the log has the levers {', '.join(levers)}, and it has {count}")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(names),))

    def reset(self, **options: Any) -> tuple[np.ndarray, dict]:
        obs, info = self.env.reset(**options)
        self.state = first_state(self.past, self._readings(obs), self.rest)
        return self.state[0].numpy().copy(), info

    def step(self, action: Any) -> Any:
        levers = self.rules(torch.tensor(action, dtype=torch.float32).view(1, -1), self.state)
        obs, *outcome = self.env.step(levers.numpy().reshape(action.shape).astype(action.dtype))
        self.state = next_state(self.past, self.state, levers, self._readings(obs))
        return self.state[0].numpy().copy(), *outcome

    def _readings(self, obs: Any) -> Tensor:
        """One that stacks its own history gives the newest first."""
        flat = np.array(gym.spaces.flatten(self.env.observation_space, obs), np.float32)
        return torch.from_numpy(flat[None, : len(self.past.readings)])
