"""The weighting paper's picture: the weights of consecutive transitions, coloured by reward."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning import Trainer

from lit_rl.callbacks.base import BurstCallback
from lit_rl.experience.stream import Burst
from lit_rl.replay.samplers import WeightedSampler

EVERY = 100_000  # steps; drawing one takes as long as a thousand
WINDOW = 200
COLOURS = {0: ("tab:blue", "no reward"), -1: ("tab:orange", "negative"), 1: ("tab:red", "positive")}


class WeightPicture(BurstCallback):
    """Goes to TensorBoard, and the latest to `weights.png` in the run folder."""

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        self.folder = Path(str(trainer.log_dir))
        self.drawn_at = agent.steps

    def after_burst(self, agent: Any, burst: Burst) -> None:
        if agent.steps // EVERY > self.drawn_at // EVERY:
            self.on_train_end(agent.trainer, agent)

    def on_train_end(self, trainer: Trainer, agent: Any) -> None:
        sampler = getattr(agent, "sampler", None)
        wanted = isinstance(sampler, WeightedSampler) and sampler.peak and trainer.is_global_zero
        if not wanted or agent.steps == self.drawn_at:
            return
        self.drawn_at = agent.steps
        storage = agent.storage
        slots = storage.latest(storage.capacity)
        # The newest have not been replayed yet, so their weights are not their own.
        slots = slots[: max(WINDOW, len(slots) // 2)]
        rewards = storage.columns["step_reward"][slots]
        won = np.flatnonzero(rewards > 0)
        end = max(WINDOW, min(len(slots), won[-1] + WINDOW // 4 if won.size else len(slots)))
        window = slice(end - WINDOW, end)
        figure = draw(agent.sampler.tree.weights[slots[window]], rewards[window], agent.steps)
        figure.savefig(self.folder / "weights.png")
        for logger in trainer.loggers:
            if add_figure := getattr(logger.experiment, "add_figure", None):  # type: ignore[attr-defined]
                add_figure("replay/weights", figure, agent.steps, close=False)


def draw(weights: np.ndarray, rewards: np.ndarray, steps: int) -> Any:
    from matplotlib.figure import Figure  # slow to import, and most runs draw late or never

    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for sign, (colour, label) in COLOURS.items():
        index = np.flatnonzero(np.sign(rewards) == sign)
        axes.vlines(index, 0, weights[index], colors=colour, label=label, linewidth=1.8)
    axes.set(xlabel="transition", ylabel="weight", title=f"After {steps:,} steps", ylim=(0, None))
    figure.legend(loc="outside right upper", frameon=False)
    return figure
