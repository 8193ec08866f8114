"""What a policy sees and does, as plain data that can be saved with it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_rl.errors import UserError, require

Layout = dict[str, Any]


@dataclass(frozen=True)
class Interface:
    observation_shape: tuple[int, ...]  # of a vector, or of an image
    observation_dtype: str = "float32"
    stacked: bool = False  # the first axis holds the latest frames, oldest first
    layout: Layout | None = None  # how the environment's own observation becomes a vector
    choices: list[int] = field(default_factory=list)  # discrete actions
    action_low: list[float] = field(default_factory=list)  # continuous actions, flattened
    action_high: list[float] = field(default_factory=list)
    action_shape: tuple[int, ...] = ()
    observation_names: list[str] = field(default_factory=list)  # known when a log names them
    action_names: list[str] = field(default_factory=list)

    @property
    def is_image(self) -> bool:
        return len(self.observation_shape) > 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of what one step adds to the observation."""
        return self.observation_shape[1:] if self.stacked else self.observation_shape


def describe(
    observations: spaces.Space, actions: spaces.Space, allowed: list[int] | None, stacked: bool
) -> Interface:
    return Interface(
        **describe_observations(observations),
        **_describe_actions(actions, allowed),
        stacked=stacked,
    )


def describe_observations(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        is_bytes = space.dtype == np.uint8
        if len(space.shape) == 3 or (len(space.shape) == 2 and is_bytes):
            dtype = "uint8" if is_bytes else "float32"
            return {"observation_shape": space.shape, "observation_dtype": dtype}
        if len(space.shape) == 1:
            return {"observation_shape": space.shape}
    layout = _layout(space)
    return {"observation_shape": flatten(layout, space.sample()).shape, "layout": layout}


def flatten(layout: Layout, observation: Any) -> np.ndarray:
    """Join an observation's parts into one float32 vector. A leading batch axis is kept."""
    if "parts" in layout:
        return np.concatenate(
            [flatten(part, observation[key]) for key, part in layout["parts"]], -1
        )
    if "values" in layout:
        return np.equal.outer(observation, np.arange(*layout["values"])).astype(np.float32)
    array = np.array(observation, np.float32)
    return array.reshape(*array.shape[: array.ndim - len(layout["shape"])], -1)


def _layout(space: spaces.Space) -> Layout:
    match space:
        case spaces.Tuple():
            return {"parts": [(i, _layout(part)) for i, part in enumerate(space)]}
        case spaces.Dict():
            return {"parts": [(key, _layout(part)) for key, part in space.items()]}
        case spaces.Discrete():
            return {"values": (int(space.start), int(space.start + space.n))}
        case spaces.Box() | spaces.MultiBinary() | spaces.MultiDiscrete():
            return {"shape": space.shape}
    raise UserError(f"env.id: observations of type {type(space).__name__} have no fixed size.")


def _describe_actions(space: spaces.Space, allowed: list[int] | None) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        every = list(range(int(space.start), int(space.start + space.n)))
        if allowed is not None:
            fits = 0 < len(allowed) == len(set(allowed) & set(every))
            require(
                fits, "env.actions", allowed, f"distinct actions from {every[0]} to {every[-1]}"
            )
        return {"choices": list(allowed or every)}
    if not isinstance(space, spaces.Box):
        raise UserError(f"env.id: actions must be Discrete or Box, not {type(space).__name__}.")
    require(allowed is None, "env.actions", allowed, "left out when actions are continuous")
    if not space.is_bounded() or not (space.low < space.high).all():
        raise UserError(f"env.id: each action needs finite limits, low below high, not {space}.")
    return {
        "action_low": space.low.ravel().tolist(),
        "action_high": space.high.ravel().tolist(),
        "action_shape": space.shape,
    }
