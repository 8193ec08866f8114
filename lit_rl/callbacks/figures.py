"""The weighting paper's picture: the weights of consecutive transitions, coloured by reward."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Trainer
from lightning.pytorch.loggers import (
    CometLogger,
    CSVLogger,
    MLFlowLogger,
    TensorBoardLogger,
    WandbLogger,
)

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.base import BurstCallback
from lit_rl.experience.stream import Burst
from lit_rl.replay.samplers import WeightedSampler

TAG = "replay/weights"
EVERY = 100_000  # steps; drawing one takes as long as a thousand
WINDOW = 200
COLOURS = {0: ("tab:blue", "no reward"), -1: ("tab:orange", "negative"), 1: ("tab:red", "positive")}


class WeightPicture(BurstCallback):
    """Goes to each logger that takes pictures, and the latest to the run's `weights.png`."""

    def on_train_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        self.folder = Path(str(trainer.log_dir))
        self.drawn_at = agent.steps

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if agent.steps // EVERY > self.drawn_at // EVERY:
            self.on_train_end(agent.trainer, agent)

    def on_train_end(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        sampler = agent.sampler
        wanted = trainer.is_global_zero and agent.steps != self.drawn_at
        if not (wanted and isinstance(sampler, WeightedSampler) and sampler.peak):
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
        figure = draw(sampler.tree.weights[slots[window]], rewards[window], agent.steps)
        figure.savefig(path := self.folder / "weights.png")
        for logger in trainer.loggers:
            _show(logger, figure, path, agent.steps)


def _show(logger: Any, figure: Any, path: Path, steps: int) -> None:
    """Lightning's loggers have no common way to take a picture."""
    if isinstance(logger, TensorBoardLogger):
        logger.experiment.add_figure(TAG, figure, steps, close=False)
    elif isinstance(logger, WandbLogger):
        logger.log_image(TAG, [str(path)], step=steps)
    elif isinstance(logger, MLFlowLogger):
        logger.experiment.log_figure(logger.run_id, figure, f"{TAG}_{steps}.png")
    elif isinstance(logger, CometLogger):
        logger.experiment.log_figure(TAG, figure, step=steps)
    elif isinstance(logger, CSVLogger):
        Path(logger.log_dir).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, Path(logger.log_dir, f"weights_{steps}.png"))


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
