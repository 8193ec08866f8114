"""What a policy sees and does, as plain data that can be saved with it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_rl.envs.observations import Layout, flatten, holds_bytes, is_image, layout_of
from lit_rl.errors import UserError, require
from lit_rl.past import Past

MAX_CHOICES = 4096  # of MultiDiscrete and MultiBinary actions, each with a Q-value of its own
LARGEST_LIMIT = 1e30  # float32's largest number is a common way to write "no limit"


@dataclass(frozen=True)
class Interface:
    observation_shape: tuple[int, ...]  # of a vector, or of an image
    observation_dtype: str = "float32"
    stacked: bool = False  # the first axis holds the latest frames, oldest first
    layout: Layout | None = None  # how the environment's own observation becomes a vector
    # Images inside that vector: where each starts, its shape, and whether it was bytes.
    images: list[tuple[int, tuple[int, ...], bool]] = field(default_factory=list)
    choices: list[Any] = field(default_factory=list)  # discrete actions: numbers, or lists of them
    action_low: list[float] = field(default_factory=list)  # continuous actions, flattened
    action_high: list[float] = field(default_factory=list)
    action_shape: tuple[int, ...] = ()
    whole_actions: bool = False  # continuous for the agent, and rounded for the environment
    observation_names: list[str] = field(default_factory=list)  # known when a log names them
    action_names: list[str] = field(default_factory=list)
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)  # a spec's, by lever

    @cached_property
    def past(self) -> Past:
        return Past.of(self.observation_names, self.action_names)

    @property
    def is_image(self) -> bool:
        return len(self.observation_shape) > 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of what one step adds to the observation."""
        return self.observation_shape[1:] if self.stacked else self.observation_shape


def describe(
    observations: spaces.Space, actions: spaces.Space, allowed: list[Any] | None, stacked: bool
) -> Interface:
    return Interface(
        **describe_observations(observations),
        **_describe_actions(actions, allowed),
        stacked=stacked,
    )


def describe_observations(space: spaces.Space) -> dict[str, Any]:
    if is_image(space):
        dtype = "uint8" if holds_bytes(space) else "float32"
        return {"observation_shape": space.shape, "observation_dtype": dtype}
    if isinstance(space, spaces.Box) and len(space.shape) == 1:
        return {"observation_shape": space.shape}
    layout, images, size = layout_of(space), [], 0
    for part in _leaves(space):
        if is_image(part):
            images.append((size, part.shape, holds_bytes(part)))
        size += len(flatten(layout_of(part), part.sample()))
    return {"observation_shape": (size,), "layout": layout, "images": images}


def _leaves(space: spaces.Space) -> Iterator[spaces.Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    else:
        yield space


def _describe_actions(space: spaces.Space, allowed: list[Any] | None) -> dict[str, Any]:
    match space:
        case spaces.Discrete():
            every = range(int(space.start), int(space.start + space.n))
            needs = f"distinct actions from {every[0]} to {every[-1]}"
            _check_allowed(allowed, space, needs)
            return {"choices": list(allowed or every)}
        case spaces.MultiDiscrete() | spaces.MultiBinary():
            _check_allowed(allowed, space, f"distinct actions of {space}, each a list")
            return {"choices": allowed or _combinations(space), "action_shape": space.shape}
        case spaces.Box():
            require(allowed is None, "env.actions", allowed, "left out when actions are continuous")
            largest = np.abs([space.low, space.high], dtype=float, casting="unsafe").max()
            if not space.is_bounded() or largest >= LARGEST_LIMIT:
                raise UserError(f"env.id: each action needs its real limits, not {space}.")
            return {
                "action_low": space.low.ravel().astype(float).tolist(),
                "action_high": space.high.ravel().astype(float).tolist(),
                "action_shape": space.shape,
                "whole_actions": space.dtype.kind != "f",
            }
    raise UserError(
        f"env.id: actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {space}."
    )


def _check_allowed(allowed: list[Any] | None, space: spaces.Space, needs: str) -> None:
    if allowed is not None:
        shape = space.shape or ()
        flat = (math.prod(shape),) if shape else ()
        fit = {str(a) for a in allowed if np.shape(a) == flat and np.reshape(a, shape) in space}
        require(0 < len(allowed) == len(fit), "env.actions", allowed, needs)


def _combinations(space: spaces.MultiDiscrete | spaces.MultiBinary) -> list[list[int]]:
    if isinstance(space, spaces.MultiBinary):
        parts = [range(2)] * math.prod(space.shape)
    else:
        parts = [range(s, s + n) for s, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if (count := math.prod(map(len, parts))) > MAX_CHOICES:
        raise UserError(
            f"env.id: the actions {space} have {count:,} combinations, and the limit is "
            f"{MAX_CHOICES:,}. List those that matter in env.actions."
        )
    return [list(combination) for combination in itertools.product(*parts)]
