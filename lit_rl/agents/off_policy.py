"""What every agent shares: its settings, its parts, and its place in Lightning's loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from lit_rl.accelerate.compiled import Compiler
from lit_rl.agents import calibration, saved_state
from lit_rl.agents.learner import Learner
from lit_rl.agents.losses import LossOutput, Objective
from lit_rl.agents.optimizers import clip_gradient, make_optimizer
from lit_rl.agents.reporter import LOG_EVERY, Reporter
from lit_rl.agents.reward_units import RewardUnits
from lit_rl.agents.settings import check_settings
from lit_rl.agents.stage import Stage
from lit_rl.envs.config import EnvConfig, EnvSource
from lit_rl.envs.interface import Interface
from lit_rl.experience.exploration import Exploration, Noise, RandomActions
from lit_rl.experience.statistics import EpisodeStatistics
from lit_rl.experience.stream import Burst, ExperienceStream
from lit_rl.plugins import Plugin, make_plugin
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import Sampler
from lit_rl.users_code import modules_named, remember


class OffPolicyAgent(LightningModule):
    """An agent that learns from replay. docs/extending/agent.md says what a subclass gives.

    Args:
        env: A Gymnasium id, an environment, a function that makes one, or an `EnvConfig`.
        lr: The learning rate.
        lr_end: The rate moves evenly to this over `lr_steps` steps. Default: it stays.
        lr_steps: See `lr_end`.
        gamma: The discount for each step.
        n_step: Steps of real reward in each target.
        reward_scale: Rewards are multiplied by this for learning. Default: 1 / their typical size.
        batch_size: Transitions in each update, on each rank.
        updates_per_step: 0.25 is an update every 4 steps.
        replay_size: Transitions kept, on each rank.
        learning_starts: Steps before the first update. An untrained agent takes them at random.
        max_grad_norm: Longer gradients are cut to this length.
        optimizer: A class in `torch.optim`, or your own.
        optimizer_args: Its arguments other than the learning rate.
        compile: Run each update as machine code, from the start or never. Default: in a long run.
        sampler: What sets a transition's chance of being replayed: a name, or your own class.
        exploration: Your own class, in place of the agent's.
    """

    hparams: Any
    clip_rewards = reads_plans = False

    def __init__(
        self,
        env: EnvSource | EnvConfig = None,
        lr: float = 1e-3,
        lr_end: float | None = None,
        lr_steps: int = 100_000,
        gamma: float = 0.99,
        n_step: int = 1,
        batch_size: int = 64,
        updates_per_step: float = 1.0,
        replay_size: int = 100_000,
        learning_starts: int = 1000,
        max_grad_norm: float | None = None,
        optimizer: Plugin = "Adam",
        optimizer_args: dict[str, Any] | None = None,
        compile: bool | None = None,
        reward_scale: float | None = None,
        sampler: Plugin = "uniform",
        exploration: Plugin | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="env", logger=False)
        check_settings(self.hparams)
        self.automatic_optimization = False  # one training step holds several updates
        self.env = env if isinstance(env, EnvConfig) else EnvConfig(env)  # type: ignore[arg-type]
        self.envs: Any = None
        self.compiler = Compiler()
        self.stage, self.updates, self.history = Stage(), 0, dict[str, Any]()
        self.connected = self.calibrated = self.uncalibrated_parts = self.pretrained = False
        self.statistics, self.reporter = EpisodeStatistics(), Reporter(self)

    def build(self, interface: Interface) -> None:
        raise NotImplementedError("Make the networks, or refuse an interface that does not suit.")

    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        raise NotImplementedError("Give actions to try, and what each state is thought worth.")

    def loss(self, batch: Batch) -> LossOutput | Tensor:
        raise NotImplementedError("Give a loss, or several as `objectives`.")

    def objectives(self) -> dict[str, Objective]:
        return {"total": Objective(self.loss, [self])}

    def make_sampler(self, rng: np.random.Generator, capacity: int) -> Sampler:
        plugin = "Sampler" if self.hparams.sampler == "uniform" else self.hparams.sampler
        return make_plugin("model.sampler", plugin, Sampler, rng=rng, capacity=capacity)

    def make_exploration(self, interface: Interface, envs: int) -> Exploration:
        return RandomActions(interface, envs) if interface.choices else Noise(interface, envs)

    def calibrate(self, examples: Batch) -> None:
        """Fit the scaling, before the first update."""

    def calibrate_added(self, examples: Batch) -> None:
        """Fit the scaling of networks that the run it started from did not have."""

    def rescale_values(self, factor: float) -> None:
        """`units.factor` has been multiplied by this, so the values that use it must be too."""

    def after_update(self) -> None:
        """The weights have just changed."""

    def after_offline_update(self, count: int) -> None:
        """For what goes by steps online. `count` starts anew with each stage."""

    def after_step(self, before: int, ended: np.ndarray) -> None:
        """The step count has moved on from `before`, and these episodes ended."""
        calibration.follow(self, before)
        self.learner.follow_rate(self.steps)
        self.exploration.restart(ended)

    def schedules(self) -> dict[str, float]:
        return {}

    def connect(self, adapt: Callable[[Any], Interface] | None = None, live: bool = True) -> None:
        """Open the environments, and make every part to fit what `adapt` makes of theirs."""
        self.envs = self.env.open() if live and (self.env.id or not adapt) else None
        self.interface = (adapt or (lambda own: own))(self.envs and self.envs.interface)
        self.build(self.interface)
        self.units = RewardUnits(self.hparams.gamma, self.hparams.reward_scale or self.clip_rewards)
        self.trained = Objective(self.loss, [self]).weights
        OffPolicyAgent.configure_optimizers(self)  # so that a bad one is refused before training
        self.stream, self.connected = ExperienceStream(self), True
        self.rng, self.exploration = self.stream.rng, self.stream.exploration
        self.storage, self.sampler = self.stream.storage, self.stream.sampler

    def disconnect(self) -> None:
        self.compiler.stop()
        if self.envs:
            self.envs.close()

    def enter(self, stage: Stage) -> None:
        self.stage, self.pretrained = stage, self.pretrained or stage.pretrained
        self.stream.draw_from(stage.source, stage.offline, stage.one_step)

    @property
    def steps(self) -> int:
        """Actions taken so far, summed over environments and ranks."""
        return self.stream.steps

    def consult(self, network: Callable[[Tensor], Tensor], obs: np.ndarray) -> np.ndarray:
        """What a network makes of these observations, for `explore`."""
        return self.learner.consult(network, obs)

    def setup(self, stage: str) -> None:
        if not self.connected:
            self.connect()
        remember({type(self).__module__, *modules_named([self.hparams, vars(self.env)])})
        self.stream.join(self.global_rank, self.trainer.world_size)
        self.trainer.callbacks.sort(key=lambda own: getattr(own, "turn", 0))  # type: ignore[attr-defined]

    def train_dataloader(self) -> ExperienceStream:
        return self.stream  # no DataLoader: its workers would copy the environments

    def transfer_batch_to_device(self, batch: Burst, *_: Any, **__: Any) -> Burst:
        return batch

    def configure_optimizers(self) -> Any:
        optimizers = [make_optimizer(own, self.hparams) for own in self.objectives().values()]
        return optimizers if optimizers[1:] else optimizers[0]

    def on_train_start(self) -> None:
        self.learner = Learner(self)
        self.storage.frames.serve(self.device)
        self.reporter.start()

    def on_train_end(self) -> None:
        self.compiler.stop()

    def teardown(self, stage: str) -> None:
        self.storage.frames.serve(self.device)  # Lightning has moved the networks back

    def training_step(self, burst: Burst) -> None:
        burst.end_by((self.steps // LOG_EVERY + 1) * LOG_EVERY)
        self.learner.begin(burst)
        for batch in burst:
            if not self.calibrated or self.uncalibrated_parts:
                calibration.calibrate(self, self.stream.replay.spread(calibration.ROWS))
            self.learner.learn(batch)
        self.reporter.share(burst)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if limit := self.hparams["max_grad_norm"]:
            clip_gradient(self.trainer, optimizer, limit)

    def on_train_batch_end(self, outputs: Any, burst: Burst, batch_idx: int) -> None:
        if burst.failure:  # only now, when the callbacks have recorded the burst's episodes
            raise burst.failure
        self.reporter.consult_monitors()

    load_policy_state = saved_state.load_policy
    on_save_checkpoint = saved_state.save
    on_load_checkpoint = saved_state.load
