"""What a loss gives, and which weights it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from lit_rl.replay.batch import Batch


class LossOutput(NamedTuple):
    """It adds and scales as its `loss` does. A sum has both metrics, and the first priorities."""

    loss: Tensor
    priorities: Tensor | None = None  # each row's error, for the sampler
    metrics: dict[str, Tensor] | None = None  # scalars, to be logged as means

    @staticmethod
    def of(output: LossOutput | Tensor) -> LossOutput:
        return output if isinstance(output, LossOutput) else LossOutput(output)

    def __add__(self, other: Any) -> LossOutput:
        other = LossOutput.of(other)
        priorities = other.priorities if self.priorities is None else self.priorities
        metrics = (self.metrics or {}) | (other.metrics or {})
        return LossOutput(self.loss + other.loss, priorities, metrics)

    def __sub__(self, other: Any) -> LossOutput:
        return self + other * -1

    def __mul__(self, factor: Any) -> LossOutput:
        return self._replace(loss=self.loss * factor)

    def __truediv__(self, divisor: Any) -> LossOutput:
        return self._replace(loss=self.loss / divisor)

    def __radd__(self, other: Any) -> LossOutput:
        return self + other

    def __rmul__(self, factor: Any) -> LossOutput:
        return self * factor


type Loss = Callable[[Batch], LossOutput | Tensor]


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss with an optimizer of its own, which steps at every `every`-th update."""

    loss: Loss
    trains: Sequence[nn.Module]
    every: int = 1
    lr_factor: float = 1.0  # times `model.lr`
    then: Callable[[], None] | None = None  # called after each of its steps

    @property
    def weights(self) -> list[nn.Parameter]:
        return [own for own in nn.ModuleList(self.trains).parameters() if own.requires_grad]
