"""Saving and restoring objects as tensors and plain values, which load without unpickling."""

from typing import Any, ClassVar

import numpy as np
import torch


class Stateful:
    """Saves the attributes named in `saved`: arrays, generators, plain values, other Statefuls."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: _pack(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            current, value = getattr(self, name), state[name]
            if isinstance(current, Stateful):
                current.load_state_dict(value)
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = value
            elif isinstance(value, torch.Tensor):
                setattr(self, name, value.numpy().copy())
            else:
                setattr(self, name, value)


def _pack(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return value
