"""One progress bar for each pretraining phase, and one in steps for training online."""

from typing import Any

from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_rl.agents.off_policy import OffPolicyAgent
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
        self.offline: range | None = None  # the updates that the bar counts, if not steps

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def before_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        offline = agent.stage.offline
        is_new = self.bar is None or offline != self.offline
        if self.enabled and is_new and not self.stop.reached(agent):
            self._close()
            self.offline = offline
            self.bar = make_bar(
                agent.stage.name,
                initial=self._done(agent),
                total=len(offline) if offline else self.stop.steps,
                unit=" updates" if offline else " steps",
                unit_scale=True,
                smoothing=0.05,
            )

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if self.bar is None:
            return
        if (statistics := agent.statistics).count:
            recent = f"return {statistics.mean_return:.4g}, {statistics.count} episodes"
            self.bar.set_postfix_str(recent, refresh=False)
        self.bar.update(self._done(agent) - self.bar.n)

    def _done(self, agent: OffPolicyAgent) -> int:
        return agent.updates - self.offline.start if self.offline else agent.steps

    def _close(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    on_train_end = on_exception = _close
