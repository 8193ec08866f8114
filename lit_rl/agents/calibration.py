"""Fitting an agent's scaling to what it has seen: once before it learns, and then as it goes."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from lit_rl.agents.reward_units import Tally, warn_of_a_spike
from lit_rl.experience.sources import Logged
from lit_rl.networks.scaler import VectorScaler
from lit_rl.replay.batch import Batch
from lit_rl.replay.storage import Storage

if TYPE_CHECKING:
    from lit_rl.agents.off_policy import OffPolicyAgent


ROWS, LOG_ROWS = 1000, 100_000
NOTICE_EVERY = 200  # steps between looks for readings that have begun to move
REFIT_EVERY = 1000  # steps, or a hundredth of replay if that is more


def meet_log(agent: OffPolicyAgent, log: Logged) -> None:
    """Before it learns from a log, whose rewards count beside replay's from now on."""
    if log.has_rewards:
        agent.units.logged = _tally(log.storage)
        warn_of_a_spike(log.storage.columns["step_reward"])
    if not agent.calibrated or agent.uncalibrated_parts:
        calibrate(agent, log.spread(LOG_ROWS))
    elif not agent.updates:  # from another run
        refit_rewards(agent)


def calibrate(agent: OffPolicyAgent, examples: Batch) -> None:
    """Every rank takes the first one's scaling."""
    (agent.calibrate_added if agent.calibrated else agent.calibrate)(examples.to(agent.device))
    if agent.trainer.world_size > 1:
        for buffer in agent.buffers():
            whole = buffer.contiguous()  # NCCL takes no other layout
            torch.distributed.broadcast(whole, 0)
            buffer.copy_(whole)
    agent.calibrated, agent.uncalibrated_parts = True, False
    refit_rewards(agent)


def follow(agent: OffPolicyAgent, before: int) -> None:
    """After each step. It goes by steps alone, so that ranks and a resumed run do the same."""
    steps = agent.steps
    if not agent.calibrated or steps < agent.stream.learning_starts:
        return
    surprised = agent.units.is_surprised_by(agent.stream.collector.rewards)
    if agent.stream.ranks > 1:
        surprised = agent.trainer.strategy.reduce_boolean_decision(surprised, all=False)
    every = max(REFIT_EVERY, agent.storage.capacity // 100)
    if surprised or steps // every > before // every:
        refit_rewards(agent)
    if steps // NOTICE_EVERY > before // NOTICE_EVERY:
        _notice_readings(agent)


def refit_rewards(agent: OffPolicyAgent) -> None:
    unit, storage = agent.units.unit, agent.storage
    if (change := agent.units.fit(gather(agent, _tally(storage)))) != 1:
        agent.rescale_values(change)
    if agent.units.unit > unit:
        warn_of_a_spike(storage.columns["step_reward"][: len(storage)])


def _tally(storage: Storage) -> Tally:
    step_rewards, rewards, discounts = (
        storage.columns[name][: len(storage)] for name in ("step_reward", "reward", "discount")
    )
    return Tally.of(step_rewards, rewards, discounts == 0)


def _notice_readings(agent: OffPolicyAgent) -> None:
    scalers = [m for m in agent.modules() if isinstance(m, VectorScaler) and not m.scale.all()]
    if scalers:
        lows, highs = np.concatenate(gather(agent, agent.stream.collector.extremes), 1)
        for scaler in scalers:
            scaler.notice(highs.max(0) - lows.min(0))


def gather[T](agent: OffPolicyAgent, own: T) -> list[T]:
    """What each rank has."""
    everyone = [own] * agent.trainer.world_size
    if len(everyone) > 1:
        torch.distributed.all_gather_object(everyone, own)
    return everyone
