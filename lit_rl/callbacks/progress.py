"""One progress bar for each pretraining phase, and one in steps for training online."""

from typing import Any

from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_rl.bars import make_bar
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.stopping import Stop
from lit_rl.experience.stream import Burst


class Progress(BurstCallback, ProgressBar):
    def __init__(self, stop: Stop) -> None:
        super().__init__()
        self.stop = stop
        self.enabled = True
        self.bar: tqdm | None = None
        self.stage: tuple[str, int | None] | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def before_burst(self, agent: Any, burst: Burst) -> None:
        name, done, total = agent.phase or ("Training", agent.steps, self.stop.steps)
        if self.enabled and self.stage != (name, total) and not self.stop.reached(agent):
            self._close()
            self.stage, self._offset = (name, total), done - self._count(agent, bool(agent.phase))
            self._offline = bool(agent.phase)
            self.bar = make_bar(
                name,
                initial=done,
                total=total,
                unit=" updates" if agent.phase else " steps",
                unit_scale=True,
                smoothing=0.05,
            )

    def after_burst(self, agent: Any, burst: Burst) -> None:
        if self.bar is None:
            return
        if (statistics := agent.statistics).count:
            recent = f"return {statistics.mean_return:.4g}, {statistics.count} episodes"
            self.bar.set_postfix_str(recent, refresh=False)
        self.bar.update(self._offset + self._count(agent, self._offline) - self.bar.n)

    @staticmethod
    def _count(agent: Any, offline: bool) -> int:
        return agent.updates if offline else agent.steps

    def _close(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = self.stage = None

    on_train_end = on_exception = _close
