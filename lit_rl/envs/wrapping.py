"""`env.wrappers`, and refusing those whose state a saved policy would lack."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import NormalizeObservation

from lit_rl.errors import UserError
from lit_rl.plugins import Plugin, make_plugin

TRIAL_STEPS = 10


@dataclass
class Wrapping:
    """Makes wrapped environments. If it `checks`, the first is tried out."""

    make: Callable[[], gym.Env]
    wrappers: list[Plugin]
    simulated: bool
    checks: bool

    def __call__(self) -> gym.Env:
        env = self.make()
        try:
            if self.checks:
                self.checks = False
                self._check(env)
            return _wrap(env, self.wrappers)
        except BaseException:
            env.close()
            raise

    def _check(self, env: gym.Env) -> None:
        for layer in layers_of(env):
            if isinstance(layer, NormalizeObservation):
                _refuse(type(layer).__name__)
        inner = env if self.simulated else _StandIn(env)
        for count, plugin in enumerate(self.wrappers, 1):
            name = plugin if isinstance(plugin, str) else plugin.get("class_path")
            try:
                first, second = (_wrap(inner, self.wrappers[:count]) for _ in range(2))
                fresh, again, _ = _episode(first, 0), _episode(second, 0), _episode(first, 1)
                later = _episode(first, 0)
            except (AttributeError, LookupError) as error:
                hint = " If this is a simulator, set --env.simulated true." * (not self.simulated)
                raise UserError(
                    f"env.wrappers: {name} cannot be tried: {error!r}.{hint}"
                ) from error
            # One that differs even when it is new is only random.
            if data_equivalence(fresh, again) and not data_equivalence(fresh, later):
                _refuse(name)


def layers_of(env: gym.Env) -> Iterator[gym.Env]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _wrap(env: gym.Env, wrappers: list[Plugin]) -> gym.Env:
    for plugin in wrappers:
        env = make_plugin("env.wrappers", plugin, gym.Wrapper, env, home="gymnasium.wrappers")
    return env


def _episode(env: gym.Env, seed: int) -> list[Any]:
    actions = deepcopy(env.action_space)
    actions.seed(seed)
    seen = [deepcopy(env.reset(seed=seed)[0])]
    for _ in range(TRIAL_STEPS):
        obs, reward, terminated, truncated, _ = env.step(actions.sample())
        seen += [deepcopy(obs), float(reward)]
        if terminated or truncated:
            break
    return seen


def _refuse(name: object) -> None:
    raise UserError(
        f"The wrapper {name} keeps state from one episode to the next, which a saved policy would "
        "lack. Leave it out: agents scale readings and rewards by themselves."
    )


class _StandIn(gym.Env):
    """Has a machine's spaces, so that wrappers can be tried without touching it."""

    def __init__(self, env: gym.Env) -> None:
        self.observation_space, self.action_space = deepcopy(
            (env.observation_space, env.action_space)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        return self.observation_space.sample(), self.np_random.normal(), False, False, {}
