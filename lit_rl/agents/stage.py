"""What an agent does for a while. A callback changes that by handing it the next stage."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from lit_rl.agents.losses import Loss
from lit_rl.experience.sources import Source


@dataclass(frozen=True, eq=False)
class Stage:
    """Whatever is left out is the agent's own."""

    name: str = "Training"
    loss: Loss | None = None  # in place of all its objectives
    frozen: tuple[nn.Module, ...] = ()
    source: Source | None = None
    exploration: Callable[[int], float] | None = None  # ε or the noise, from the steps so far
    one_step: bool = False  # new transitions span one step, whatever `model.n_step` is
    offline: range | None = None  # which of the run's updates it makes, with no step between them
    rate: Callable[[int], float | None] | None = (
        None  # in place of its own, from the updates so far
    )
    traced: bool = True  # False if the loss depends on more than the weights and the batch
    pretrained: bool = False  # from now on there is no random warm-up
