"""What every agent shares: its environments, its replay, and its place in Lightning's loop."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from lit_rl.agents import calibration
from lit_rl.agents.reward_units import RewardUnits
from lit_rl.agents.saved_state import policy_state, resume, training_state
from lit_rl.agents.tracing import Tracer, require_traceable
from lit_rl.agents.updates import Update
from lit_rl.checkpoint import upgrade
from lit_rl.envs.config import EnvConfig
from lit_rl.envs.interface import Interface
from lit_rl.envs.vector import Envs
from lit_rl.errors import (
    Diverged,
    UserError,
    require,
    require_fraction,
    require_not_negative,
    require_positive,
)
from lit_rl.experience.collector import Collector
from lit_rl.experience.exploration import linear
from lit_rl.experience.statistics import EpisodeStatistics
from lit_rl.experience.stream import Burst, ExperienceStream
from lit_rl.memory import require_memory
from lit_rl.networks.adam import Adam
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import RecentSampler, Sampler
from lit_rl.replay.storage import Storage
from lit_rl.users_code import remember

LOG_EVERY = 1000  # steps
MAX_BATCH = 65_536


class OffPolicyAgent(LightningModule):
    """An agent that learns from replay.

    A subclass gives `build`, `calibrate`, `forward`, `explore` and `loss`.

    Args:
        env: A Gymnasium id, or an `EnvConfig`.
        lr: The learning rate.
        lr_end: The rate moves evenly to this over `lr_steps` steps. Default: it stays.
        lr_steps: See `lr_end`.
        gamma: The discount for each step.
        n_step: Steps of real reward in each target.
        batch_size: Transitions in each update, on each rank.
        updates_per_step: 0.25 is an update every 4 steps.
        replay_size: Transitions kept, on each rank.
        learning_starts: Steps before the first update. An untrained agent takes them at random.
        max_grad_norm: Longer gradients are cut to this length.
        optimizer: The name of a class in `torch.optim`.
        optimizer_args: Its arguments other than the learning rate.
        compile: On a CPU, run each update as one piece of machine code. Needs a C++ compiler.
    """

    hparams: Any
    clip_rewards = False

    def __init__(
        self,
        env: str | EnvConfig | None = None,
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
        optimizer: str = "Adam",
        optimizer_args: dict[str, Any] | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="env", logger=False)
        require_positive(
            "model",
            lr=lr,
            n_step=n_step,
            batch_size=batch_size,
            updates_per_step=updates_per_step,
            replay_size=replay_size,
            max_grad_norm=max_grad_norm,
        )
        require_not_negative(
            "model", learning_starts=learning_starts, lr_end=lr_end, lr_steps=lr_steps
        )
        require_fraction("model", gamma=gamma)
        require(batch_size <= MAX_BATCH, "model.batch_size", batch_size, f"at most {MAX_BATCH:,}")
        if compile:
            require_traceable(self)
        self.automatic_optimization = False  # one training step holds several updates
        self.env = env if isinstance(env, EnvConfig) else EnvConfig(env)
        self.envs: Envs | None = None
        self.objective: Callable[[Batch], Tensor] | None = None  # replaces `loss` while it is set
        self.before_update: Callable[[Batch], Batch] | None = None  # may change each batch
        self.frozen: list[nn.Module] = []
        self.n_step = n_step
        self.replay_window: int | None = None  # replay only this many of the latest transitions
        self.phase: tuple[str, int, int] | None = None  # offline: name, updates done and planned
        self.calibrated = False  # scaling is fitted, and the policy acts
        self.uncalibrated_parts = False  # it started from a run that lacked them
        self.sees_images = True  # inside a Dict; a run of format 1 took their pixels for readings
        self.pretrained = False
        self.updates = 0
        self.statistics = EpisodeStatistics()
        self.history: dict[str, Any] = {}  # what the policy was trained on; saved with it
        self.tracked: dict[str, tuple[Tensor, int]] = {}  # sums and counts

    # What a subclass gives

    def build(self, interface: Interface) -> None:
        """Make the networks, or refuse an interface that does not suit the agent."""
        raise NotImplementedError

    def calibrate(self, examples: Batch) -> None:
        """Fit the scaling, before the first update."""
        raise NotImplementedError

    def forward(self, obs: Tensor) -> Tensor:
        """The policy: raw observations to actions in the environment's units."""
        raise NotImplementedError

    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Actions to try, and what each state is thought to be worth."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def make_sampler(self, rng: np.random.Generator, capacity: int) -> Sampler:
        return RecentSampler(rng, self.replay_window) if self.replay_window else Sampler(rng)

    def calibrate_added(self, examples: Batch) -> None:
        """Fit the scaling of networks that the run it started from did not have."""

    def fixed_reward_scale(self) -> float | None:
        """What `units.factor` must be. With None it follows the size of the rewards."""
        return None

    def rescale_values(self, factor: float) -> None:
        """`units.factor` has been multiplied by this, so the values that use it must be too."""

    def after_update(self) -> None:
        """The weights have just changed."""

    def after_step(self, before: int, ended: np.ndarray) -> None:
        """The step count has moved on from `before`, and these episodes ended."""
        calibration.follow(self, before)
        settings = self.hparams
        if settings["lr_end"] is not None:
            rate = linear(settings.lr, settings.lr_end, settings.lr_steps, self.steps)
            self.trainer.optimizers[0].param_groups[0]["lr"] = rate

    def schedules(self) -> dict[str, float]:
        """Values to log beside the losses."""
        return {}

    # Setting up

    def connect(self, interface: Interface | None = None) -> None:
        """Open the environments, unless an interface is given, and build networks to fit."""
        if interface is None:
            self.envs = self.env.open()
            interface = self.envs.interface
        self.interface = interface = (
            interface if self.sees_images else replace(interface, images=[])
        )
        self.build(interface)
        settings = self.hparams
        self.units = RewardUnits(settings.gamma, self.fixed_reward_scale())
        self.trained = [weight for weight in self.parameters() if weight.requires_grad]
        OffPolicyAgent.configure_optimizers(self)  # so that a bad one is refused before training
        if self.envs:
            self.storage = Storage(
                settings.replay_size, self.envs.count, interface, settings.gamma, self.n_step
            )

    def disconnect(self) -> None:
        if self.envs:
            self.envs.close()

    def setup(self, stage: str) -> None:
        if not hasattr(self, "interface"):
            self.connect()
        elif hasattr(self, "stream"):
            return  # a second call of `fit` carries on
        remember([type(self).__module__, self.env.module])
        widths = sum(getattr(layer, "out_features", 0) for layer in self.modules())
        row = 4 * (4 * math.prod(self.interface.observation_shape) + 2 * widths)
        batch_size = self.hparams.batch_size
        require_memory(batch_size * row, f"model.batch_size {batch_size:,} on this network")
        seeds = np.random.SeedSequence([torch.initial_seed(), self.global_rank])
        self.rng, for_envs, for_replay = map(np.random.default_rng, seeds.spawn(3))
        self.collector, self.sampler = None, Sampler(for_replay)
        if self.envs:
            self.sampler = self.make_sampler(for_replay, self.storage.capacity)
            self.collector = Collector(
                self.envs, self.storage, self.sampler, for_envs, self.clip_rewards
            )
        self.stream = ExperienceStream(
            self,
            self.collector,
            self.hparams.batch_size,
            self.hparams.updates_per_step,
            self.hparams.learning_starts,
            self.trainer.world_size,
        )

    def train_dataloader(self) -> ExperienceStream:
        return self.stream  # no DataLoader: its workers would copy the environments

    def transfer_batch_to_device(self, batch: Burst, *_: Any, **__: Any) -> Burst:
        return batch

    def configure_optimizers(self) -> torch.optim.Optimizer:
        name, arguments = self.hparams.optimizer, self.hparams.optimizer_args or {}
        kind: Any = Adam if name == "Adam" else getattr(torch.optim, name, None)
        known = isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)
        require(known, "model.optimizer", name, "a class in torch.optim, such as Adam or RMSprop")
        try:
            return kind(self.trained, lr=self.hparams.lr, **arguments)
        except (TypeError, ValueError) as error:
            raise UserError(f"model.optimizer_args: {error}") from error

    # Training

    @property
    def steps(self) -> int:
        """Actions taken so far, summed over environments and ranks."""
        return self.stream.steps

    def acting(self) -> AbstractContextManager:
        """Actions are worked out in float32, so the live policy is the one that is saved."""
        kind = self.device.type
        if not torch.is_autocast_enabled(kind):
            return torch.inference_mode()
        stack = ExitStack()
        stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.autocast(kind, enabled=False))
        return stack

    def consult(self, network: Callable[[Tensor], Tensor], obs: np.ndarray) -> np.ndarray:
        """What a network makes of these observations."""
        with self.acting():
            return _finite(network(torch.from_numpy(obs).to(self.device)))

    def consult_often(self, network: Callable[[Tensor], Tensor], obs: np.ndarray) -> np.ndarray:
        """The same for `explore`, which always asks one network about as many observations."""
        if quick := self.tracer.explorer(network, obs):
            return _finite(quick(torch.from_numpy(obs))[0])
        return self.consult(network, obs)

    def on_train_start(self) -> None:
        self._logged_at = self.steps, time.monotonic()
        self.update = Update(self)
        self.tracer = Tracer(self, self.update)

    def on_train_batch_start(self, burst: Burst, batch_idx: int) -> None:
        burst.end_by((self.steps // LOG_EVERY + 1) * LOG_EVERY)

    def training_step(self, burst: Burst) -> None:
        self.tracer.check_assumptions()
        for batch in burst:
            if not self.calibrated or self.uncalibrated_parts:
                calibration.calibrate(self, calibration.from_replay(self))
            self.tracer.update(self.before_update(batch) if self.before_update else batch)
            self.__dict__["updates"] += 1  # Module.__setattr__ costs 1% of a small update
        burst.ended_at = time.monotonic()
        self._share(burst)
        self._log(burst)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for head in self.frozen:
            head.zero_grad()  # to None: on a gradient of zero, Adam's momentum would still move it
        if limit := self.hparams["max_grad_norm"]:
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            if scaler and optimizer.defaults.get("fused"):
                scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimizer's step
            nn.utils.clip_grad_norm_(self.trained, limit)

    def wants_pause(self) -> bool:
        trainer = self.trainer
        return 0 <= trainer.max_steps <= trainer.global_step

    def track(self, name: str, value: Tensor) -> None:
        """Note a value for the next log entry, without waiting for the device."""
        total, count = self.tracked.get(name) or (torch.zeros((), device=value.device), 0)
        self.tracked[name] = total.add_(value.detach()), count + 1

    def take_tracked(self) -> dict[str, float]:
        """The mean of each value noted since the last call, over all ranks."""
        means = {name: total / count for name, (total, count) in self.tracked.items()}
        self.tracked.clear()
        return {name: float(self.trainer.strategy.reduce(mean)) for name, mean in means.items()}

    def is_finite(self) -> bool:
        return bool(
            torch.stack([weight.detach().sum() for weight in self.trained]).isfinite().all()
        )

    def _share(self, burst: Burst) -> None:
        """Give every rank the same episodes and the same failure, so all decide alike."""
        if self.trainer.world_size > 1:
            reports = calibration.gather(self, (burst.episodes, burst.failure))
            burst.episodes = sorted(
                (episode for episodes, _ in reports for episode in episodes), key=lambda e: e.steps
            )
            burst.failure = next((failure for _, failure in reports if failure), None)
        self.statistics.add(burst.episodes)
        if not self.is_finite():
            burst.failure = Diverged()

    def on_train_batch_end(self, outputs: Any, burst: Burst, batch_idx: int) -> None:
        if burst.failure:  # only now, when the callbacks have recorded the burst's episodes
            raise burst.failure

    def _log(self, burst: Burst) -> None:
        for episode in burst.episodes:
            curves = {"episode/return": episode.score, "episode/length": episode.length}
            if self.interface.choices:
                curves["episode/mean_max_q"] = episode.mean_value
            self.log_curves(curves, episode.steps)
        steps, then = self._logged_at
        if self.steps // LOG_EVERY > steps // LOG_EVERY:
            self._logged_at = self.steps, time.monotonic()
            speed = {"speed/steps_per_second": (self.steps - steps) / (time.monotonic() - then)}
            self.log_curves(self.take_tracked() | self.schedules() | speed, self.steps)
        elif self.phase:
            self._logged_at = self.steps, time.monotonic()

    def log_curves(self, values: dict[str, float], steps: int) -> None:
        """Log against environment steps; `self.log` is slow, and counts optimizer steps."""
        for logger in self.loggers:
            logger.log_metrics(values, step=steps)

    # Saving

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self.load_state_dict(state["state_dict"])
        self.history, self.calibrated = state["history"], state["calibrated"]

    def rank_state(self) -> dict[str, Any]:
        """What differs from rank to rank."""
        return {
            "rng": self.rng.bit_generator.state,
            "torch_rng": torch.get_rng_state(),
            "tracked": self.tracked,
            "collector": self.collector and self.collector.state_dict(),
        }

    def load_rank_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        torch.set_rng_state(state["torch_rng"].clone())
        for name, (total, count) in state["tracked"].items():
            self.tracked[name] = total.to(self.trainer.strategy.root_device, copy=True), count
        if self.collector:
            self.collector.load_state_dict(state["collector"])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= policy_state(self) | {"training": training_state(self)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade(checkpoint)
        if hasattr(self, "stream"):
            resume(self, checkpoint)
        else:  # `load_from_checkpoint`, which wants only the policy
            self.env = EnvConfig(**checkpoint["env"])
            self.connect(Interface(**checkpoint["interface"]))
            self.load_policy_state(checkpoint)


def _finite(answer: Tensor) -> np.ndarray:
    values = answer.cpu().numpy()
    if not np.isfinite(values).all():
        raise Diverged
    return values
