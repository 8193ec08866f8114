"""The `env` section of a config, and opening the environments it names."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import psutil
from gymnasium.envs.registration import EnvSpec

from lit_rl.envs.atari import AtariEnvs, FilmedAtari
from lit_rl.envs.gym_envs import GymEnvs
from lit_rl.envs.machine import Machine
from lit_rl.envs.vector import Envs
from lit_rl.envs.wrapping import Wrapping
from lit_rl.errors import UserError, require, require_positive
from lit_rl.plugins import Plugin
from lit_rl.users_code import import_named

MAX_ENVS = 1024
GIVEN = "the environment from Python"
EnvSource = str | gym.Env | Callable[..., gym.Env] | None
WINDOW = 10_000  # steps: longer than a year of hours, so that it cuts few episodes that do end


@dataclass
class EnvConfig:
    """Which environment to train in.

    Args:
        id: A Gymnasium id, or `my_module:MyPlant-v0`. Without one, training is offline only.
        kwargs: Passed to the environment; on Atari, to ALE's vector environment.
        wrappers: Gymnasium wrappers, each {class_path, init_args}, from the innermost.
        num_envs: Copies stepped together, on each rank.
        actions: The discrete actions that the agent may use. Default: all.
        crop_rows: On Atari, the agent sees only rows [first, last) of the resized screen.
        life_loss_is_terminal: On Atari, value stops at a lost life. Episodes stay whole games.
        simulated: Copies may be opened freely, and restored by repeating their actions.
            Default: true for Atari and Gymnasium's own environments, false for all others.
        window: An episode that goes on is scored after this many steps.
            Default: 10,000 if the environment has no time limit, and a day with `spec`.
        spec: In place of an id, a log's spec with `connect:`. The run controls that machine.
        speed: With `spec`, for a simulator that runs so many times as fast as its period.
    """

    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    num_envs: int = 1
    actions: list[int] | list[list[int]] | None = None
    crop_rows: list[int] | None = None
    life_loss_is_terminal: bool = False
    simulated: bool | None = None
    window: int | None = None
    wrappers: list[Plugin] = field(default_factory=list)
    spec: str | None = None
    speed: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.num_envs <= MAX_ENVS, "env.num_envs", self.num_envs, f"1 to {MAX_ENVS}")
        require_positive("env", window=self.window, speed=self.speed)
        self.given: Any = None  # from Python, in place of an id
        if not isinstance(self.id, str | None):
            self.given, self.id = self.id, GIVEN
            if isinstance(self.given, gym.Env):
                alone = self.num_envs == 1 and not self.simulated and not self.kwargs
                require(alone, "env", self.given, "a function that makes one, for these settings")

    @property
    def module(self) -> str:
        """What registers the environment, if its id says so."""
        return (self.id or "").rpartition(":")[0]

    @property
    def is_simulated(self) -> bool:
        if self.simulated is not None:
            return self.simulated
        return not self.given and str(self._spec().entry_point).startswith(
            ("gymnasium.envs.", "ale_py.")
        )

    def open(self) -> Envs:
        """The copies to train in. One core is left to the learner."""
        return self._open(self.num_envs, max(1, usable_cores() - 1), training=True)

    def open_to_play(self, episodes: int) -> Envs:
        """As many copies as pays for playing these episodes, but no extra ones of a machine."""
        if _is_atari(self._spec()):
            most = 2 * usable_cores()  # each copy takes a tenth of a second to load
        else:
            most = 100 if self.is_simulated else self.num_envs
        return self._open(min(episodes, most), threads=usable_cores())

    def open_to_film(self) -> Envs:
        return self._open(1, threads=1, filmed=True)

    def _open(self, count: int, threads: int, filmed: bool = False, training: bool = False) -> Envs:
        spec = self._spec()
        try:
            if _is_atari(spec):
                envs = self._open_atari(spec, count, threads, filmed)
            else:
                require(not self.crop_rows, "env.crop_rows", self.crop_rows, "null except on Atari")
                envs = self._open_gym(spec, count, filmed, training)
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise UserError(
                f"env.id {self.id!r} with env.kwargs {self.kwargs} cannot be opened: "
                f"{type(error).__name__}: {error}"
            ) from error
        envs.window = self.window or (None if envs.has_time_limit else WINDOW)
        return envs

    def _open_gym(self, spec: EnvSpec, count: int, filmed: bool, training: bool) -> Envs:
        is_made = isinstance(self.given, gym.Env)
        make: Callable[..., gym.Env] = self.given or partial(
            gym.make, spec, disable_env_checker=True
        )
        make = partial(gym.Wrapper, self.given) if is_made else partial(make, **self.kwargs)
        make = partial(_with_pictures, make) if filmed else make
        make = Wrapping(make, self.wrappers, self.is_simulated, checks=training)
        open_envs = partial(GymEnvs, make, count, self.actions)
        # One that is made already stays on its maker's thread.
        envs = (
            Machine(open_envs) if training and not (self.is_simulated or is_made) else open_envs()
        )
        envs.restorable = self.is_simulated
        return envs

    def _open_atari(self, spec: EnvSpec, count: int, threads: int, filmed: bool) -> Envs:
        require(
            not self.wrappers, "env.wrappers", self.wrappers, "left out on Atari: see env.kwargs"
        )
        # Older ids leave frame skipping to a wrapper, or make it random; here it is always 4.
        settings = spec.kwargs | {"frameskip": 4, "num_threads": min(count, threads)} | self.kwargs
        if filmed:
            return FilmedAtari(settings, self.actions, self.crop_rows)
        return AtariEnvs(settings, count, self.actions, self.crop_rows, self.life_loss_is_terminal)

    def _spec(self) -> EnvSpec:
        if self.id is None:
            raise UserError("Set env.id, or pretrain.log to learn from a log alone.")
        if self.given:
            return EnvSpec("Given-v0")
        if self.id == GIVEN:
            raise UserError("This run was given its environment from Python. Use load_policy.")
        name = self.id.rpartition(":")[2]
        try:
            if self.module:
                import_named(self.module)
            return gym.spec(name)
        except (ImportError, SystemExit, gym.error.Error) as error:
            hint = "" if self.module else f" If a module registers it, write my_module:{name}."
            raise UserError(f"env.id {self.id!r} is unknown: {error}{hint}") from error


def _with_pictures(make: Callable[..., gym.Env]) -> gym.Env:
    with warnings.catch_warnings(action="ignore"):  # Gymnasium only warns of a missing mode
        env = make(render_mode="rgb_array")
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        env.close()
        raise UserError("--video needs the render mode rgb_array, which this environment lacks.")
    return env


def usable_cores() -> int:
    """This process's share of the cores. OMP_NUM_THREADS, which launchers set, narrows it."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(share))) if share.isdigit() else cores


def _is_atari(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py.")
