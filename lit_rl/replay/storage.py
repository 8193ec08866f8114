"""The latest transitions of several environments, in the order they happened."""

import math
from typing import Any

import numpy as np
import torch

from lit_rl.envs.interface import Interface
from lit_rl.envs.vector import Outcome
from lit_rl.errors import require
from lit_rl.memory import require_memory
from lit_rl.replay.batch import Batch
from lit_rl.replay.frames import BLANK, FrameStore
from lit_rl.state import Stateful


class Storage(Stateful):
    """A ring of transitions that name their frames by number.

    A transition is complete from the moment it is added: it spans one step at first, and is
    lengthened as its episode goes on, up to `n_step`. So slots 0 to `len(self)` are always valid.
    """

    saved = ("added", "stacks", "growing")

    def __init__(
        self,
        capacity: int,
        envs: int,
        interface: Interface,
        gamma: float,
        n_step: int = 1,
        key: str = "model.replay_size",
        plan_steps: int = 0,
    ) -> None:
        least = envs * n_step
        require(capacity >= least, "model.replay_size", capacity, f"{least} or more")
        self.envs, self.gamma, self.n_step = envs, gamma, n_step
        self.interface, self.frame_shape = interface, interface.frame_shape
        self.capacity = capacity // envs * envs
        depth = interface.observation_shape[0] if interface.stacked else 1
        action = () if interface.choices else (len(interface.action_low),)
        columns = {
            "obs": ((depth,), "int32"),
            "next_obs": ((depth,), "int32"),
            "next_frame": ((), "int32"),
            "action": (action, "int64" if interface.choices else "float32"),
            "step_reward": ((), "float32"),
            "reward": ((), "float32"),
            "discount": ((), "float32"),
        }
        frame = (self.frame_shape, interface.observation_dtype)
        _check_memory(key, capacity, [frame, *columns.values()])
        self.columns = {
            name: np.zeros((self.capacity, *shape), dtype)
            for name, (shape, dtype) in columns.items()
        }
        self.frames = FrameStore(self.capacity // envs + depth + 1, envs, *frame)
        self.added = 0
        self.stacks = np.zeros((envs, depth), np.int32)  # each environment's current observation
        self.growing = np.zeros(envs, np.int64)  # how many of its latest transitions may lengthen
        self._plan_steps = np.arange(plan_steps)
        self._each_env = np.arange(envs)
        self._steps_back = np.arange(1, n_step)[:, None]

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def begin(self, obs: np.ndarray, mask: np.ndarray | None = None) -> None:
        """Start an episode in the masked environments (or all)."""
        for env in self._each_env if mask is None else np.flatnonzero(mask):
            self.stacks[env] = BLANK
            self.stacks[env, -1] = self.frames.add_first(self._newest(obs)[env])
            self.growing[env] = 0

    def add(self, action: np.ndarray, outcome: Outcome) -> np.ndarray:
        """Store one step of every environment, and return the slots."""
        columns, start = self.columns, self.added % self.capacity
        new = slice(start, start + self.envs)
        columns["obs"][new] = self.stacks
        self.stacks[:, :-1] = self.stacks[:, 1:]
        self.stacks[:, -1] = self.frames.add(self._newest(outcome.next_obs))
        columns["next_obs"][new] = self.stacks
        columns["next_frame"][new] = self.stacks[:, -1]
        columns["action"][new] = action
        columns["reward"][new] = columns["step_reward"][new] = outcome.reward
        columns["discount"][new] = discount = np.where(outcome.terminal, 0.0, self.gamma)
        if self.n_step > 1:
            self._lengthen(start, outcome.reward, discount)
            self.growing += 1
            self.growing[outcome.terminal] = 0
        self.added += self.envs
        return self._each_env + start

    def fill(
        self, first: np.ndarray, obs: np.ndarray, action: np.ndarray, outcome: Outcome
    ) -> None:
        """Store many steps of one environment at once. An episode begins at each `first`."""
        count, columns = len(obs), self.columns
        first = first | np.r_[True, (obs[1:] != outcome.next_obs[:-1]).any(1)]
        after, starts = self.frames.fill(outcome.next_obs, obs[first])
        before = after - 1
        before[first] = starts
        discounts = np.where(outcome.terminal, np.float32(0), np.float32(self.gamma))
        goes_on = np.r_[~first[1:], False] & ~outcome.terminal
        last, reward, discount = np.arange(count), outcome.reward, discounts
        for _ in range(self.n_step - 1):
            last = last + (more := goes_on[last])
            reward = reward + more * discount * outcome.reward[last]
            discount = np.where(more, discount * discounts[last], discount)
        filled = before[:, None], after[last, None], after, action, outcome.reward, reward, discount
        for rows, values in zip(columns.values(), filled, strict=True):
            rows[:count] = values
        self.added = count

    def _lengthen(self, start: int, reward: np.ndarray, discount: np.ndarray) -> None:
        back, env = (self._steps_back <= self.growing).nonzero()
        slots = (start + env - (back + 1) * self.envs) % self.capacity
        so_far = self.columns["discount"][slots]
        self.columns["reward"][slots] += so_far * reward[env]
        self.columns["discount"][slots] = so_far * discount[env]
        self.columns["next_obs"][slots] = self.stacks[env]

    def observations(self, slots: np.ndarray, column: str = "obs") -> torch.Tensor:
        numbers = self.columns[column].take(slots, 0)
        return self.frames.take(numbers, self.interface.observation_shape)

    def gather(self, slots: np.ndarray, weight: np.ndarray | None = None) -> Batch:
        columns = self.columns
        return Batch(
            obs=self.observations(slots),
            action=torch.from_numpy(columns["action"].take(slots, 0)),
            reward=torch.from_numpy(columns["reward"][slots]),
            discount=torch.from_numpy(columns["discount"][slots]),
            next_obs=self.observations(slots, "next_obs"),
            next_frame=self.frames.take(columns["next_frame"][slots], self.frame_shape),
            weight=None if weight is None else torch.from_numpy(weight),
            plan=torch.from_numpy(self._plans(slots)) if self._plan_steps.size else None,
            slots=slots,
        )

    def _plans(self, slots: np.ndarray) -> np.ndarray:
        """Frames are numbered in order, so they tell how many steps a transition spans."""
        columns, steps = self.columns, self._plan_steps
        further = (columns["next_obs"][slots, -1] - columns["next_frame"][slots]) // self.envs
        actions = columns["action"].take(slots[:, None] + steps * self.envs, mode="wrap")
        return np.where(steps <= further[:, None] % self.frames.lifetime, actions, -1)

    def latest(self, count: int) -> np.ndarray:
        """The slots of the first environment's latest transitions, oldest first."""
        start = self.added - min(count * self.envs, len(self))
        return np.arange(start, self.added, self.envs) % self.capacity

    def _newest(self, obs: np.ndarray) -> np.ndarray:
        return obs[:, -1] if self.interface.stacked else obs

    def state_dict(self) -> dict[str, Any]:
        filled = {name: torch.from_numpy(rows[: len(self)]) for name, rows in self.columns.items()}
        return super().state_dict() | {"columns": filled, "frames": self.frames.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.frames.load_state_dict(state["frames"])
        for name, rows in self.columns.items():
            rows[: len(self)] = state["columns"][name].numpy()


def _check_memory(key: str, capacity: int, fields: list[tuple[tuple[int, ...], str]]) -> None:
    each = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields)
    advice = f"Each transition takes {each:,} bytes."
    require_memory(capacity * each, f"{key} {capacity:,}", advice)
    require(capacity <= 10**9, key, capacity, "at most a billion")
