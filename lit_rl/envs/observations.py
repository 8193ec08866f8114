"""From an environment's own observation to the array that a network takes."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lit_rl.errors import UserError

Layout = dict[str, Any]
LARGEST_READING = 1e30  # beyond it lie sensors' error codes, such as 9.9e37 and 3.4e38


def layout_of(space: spaces.Space) -> Layout:
    match space:
        case spaces.Tuple():
            return {"parts": [(i, layout_of(part)) for i, part in enumerate(space)]}
        case spaces.Dict():
            return {"parts": [(key, layout_of(part)) for key, part in space.items()]}
        case spaces.Discrete():
            return {"values": (int(space.start), int(space.start + space.n))}
        case spaces.Box() | spaces.MultiBinary() | spaces.MultiDiscrete():
            return {"shape": space.shape} | ({"bytes": True} if holds_bytes(space) else {})
    raise UserError(f"env.id: observations of type {type(space).__name__} have no fixed size.")


def holds_bytes(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)


def is_image(space: spaces.Space) -> bool:
    return holds_bytes(space) or (isinstance(space, spaces.Box) and len(space.shape) == 3)


def flatten(layout: Layout, observation: Any) -> np.ndarray:
    """Join an observation's parts into one float32 vector. A leading batch axis is kept."""
    if "parts" in layout:
        return np.concatenate(
            [flatten(part, observation[key]) for key, part in layout["parts"]], -1
        )
    if "values" in layout:
        lit = np.equal.outer(observation, values := np.arange(*layout["values"]))
        if not lit.any(-1).all():
            raise UserError(
                f"{observation} is not a whole number from {values[0]} to {values[-1]}."
            )
        return lit.astype(np.float32)
    array = np.array(as_bytes(observation) if "bytes" in layout else observation, np.float32)
    batch = array.shape[: max(0, array.ndim - len(layout["shape"]))]
    if array.shape[len(batch) :] != layout["shape"]:
        raise UserError(f"a part has shape {array.shape}, not {layout['shape']}.")
    return array.reshape(*batch, -1)


def as_bytes(pixels: Any) -> np.ndarray:
    """A plain cast would turn floats from 0 to 1 into zeros."""
    pixels = np.asarray(pixels)
    if pixels.dtype == np.uint8:
        return pixels
    if not (fit := pixels == np.clip(np.rint(pixels), 0, 255)).all():
        raise UserError(f"a pixel is {pixels[~fit][0]!s}, and uint8 takes whole numbers to 255.")
    return pixels.astype(np.uint8)


def is_surely_finite(values: np.ndarray) -> bool:
    """Quick, and false too for a few that are merely huge."""
    return bool(np.vdot(values, values) < LARGEST_READING)


def out_of_range(obs: np.ndarray) -> tuple[int, ...]:
    """The place of the first reading that is NaN or too large to be one, if there is any."""
    if obs.dtype == np.uint8 or is_surely_finite(obs):
        return ()
    return tuple(np.argwhere(~(np.abs(obs) <= LARGEST_READING))[:1].ravel().tolist())
