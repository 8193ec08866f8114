"""Fitting an operator's log to an agent, or saying why it does not fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.phases import Phase
from lit_rl.envs.interface import MAX_CHOICES, Interface
from lit_rl.envs.vector import Outcome
from lit_rl.errors import UserError
from lit_rl.experience.sources import Logged
from lit_rl.experience.stream import make_storage
from lit_rl.logs import OperatorLog
from lit_rl.policy.columns import as_seen_by, check_columns
from lit_rl.policy.kinds import ContinuousPolicy, GreedyPolicy
from lit_rl.replay.samplers import Sampler

ROUNDING = 1e-4  # of an action's range
WRAPPER = "lit_rl.policy.memory.AsInTheLog"


def fit_interface(log: OperatorLog, live: Interface | None, agent: OffPolicyAgent) -> Interface:
    """The environment's interface, or else one made from the log, with the log's names."""
    interface = live or _interface_of(log, isinstance(agent, GreedyPolicy))
    check_columns(log, interface, owner := agent.env.id or type(agent).__name__)
    if not interface.choices:
        _check_limits(log, interface, owner)
    names = {"observation_names": log.observation_names, "action_names": log.action_names}
    rules = {} if interface.choices else log.task.rules
    return replace(interface, rules=rules, **names)  # type: ignore[arg-type]


def with_past(
    log: OperatorLog, agent: OffPolicyAgent, phases: list[Phase], known: Interface | None
) -> OperatorLog:
    """With the past that a saved policy has, or else that the phases and the levers' rules need."""
    kept = {"values"} if isinstance(agent, GreedyPolicy) else set()
    stated = {rule for rules in log.task.rules.values() for rule in rules}
    if stated - kept and not isinstance(agent, ContinuousPolicy):
        raise UserError(
            f"{log.source} sets `{min(stated - kept)}:`, which {type(agent).__name__} would not "
            "keep to. Use NAF or TD3."
        )
    past = log.past.at_least(0, log.task.lever_memory)
    if known:
        log = as_seen_by(known, log)
        if log.past.earlier_levers < past.earlier_levers:
            raise UserError(
                f"The rules in {log.source} need more of the levers' past than the saved policy "
                "has. Train a new one."
            )
        return log
    for phase in phases:
        past = past.at_least(*phase.past_wanted())
    log = log.with_past(*past.depths)
    log.require_memory(arrays=4)
    return log


def wrapper_for(log: OperatorLog, agent: OffPolicyAgent) -> dict[str, Any] | None:
    """What makes an environment that gives the spec's observations fit the policy."""
    is_as_read = log.past.depths == (log.rows.history - 1, 0)
    if not isinstance(agent, ContinuousPolicy) or (is_as_read and not log.task.rules):
        return None
    settings = {
        "names": log.observation_names,
        "levers": {name: list(pair) for name, pair in (log.rows.limits or {}).items()},
        "rules": log.task.rules,
        "history": log.rows.history,
        "rest": np.quantile(log.actions[log.breaks], 0.5, axis=0, method="lower").tolist(),
    }
    return {"class_path": WRAPPER, "init_args": settings}


def _interface_of(log: OperatorLog, discrete: bool) -> Interface:
    """The limits are the log's own, or else those its actions reach. The choices are those made."""
    readings, levers = (len(log.observation_names),), (len(log.action_names),)
    if not discrete:
        low = log.actions.min(0) if log.action_low is None else log.action_low
        high = log.actions.max(0) if log.action_high is None else log.action_high
        return Interface(
            readings, action_low=low.tolist(), action_high=high.tolist(), action_shape=levers
        )
    made = np.unique(log.actions, axis=0)
    is_whole = (made == np.rint(made)).all()
    if len(made) > MAX_CHOICES or not (is_whole or log.choices is not None):
        raise UserError(f"{log.source} has continuous actions. Use NAF, or list their `values`.")
    made = made.astype(int) if is_whole else made
    if levers == (1,):
        return Interface(readings, choices=made[:, 0].tolist())
    return Interface(readings, choices=made.tolist(), action_shape=levers)


def _check_limits(log: OperatorLog, interface: Interface, owner: str) -> None:
    low, high = np.array(interface.action_low), np.array(interface.action_high)
    slack = ROUNDING * (high - low)
    outside = (log.actions < low - slack) | (log.actions > high + slack)
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise UserError(
            f'{log.source}, record {row + 1:,}, column "{log.action_names[column]}": '
            f"{log.actions[row, column]:g} is outside the limits of {owner}, {low[column]:g} to "
            f"{high[column]:g} ({outside.any(1).sum():,} records are). Is the log in its units?"
        )


def as_source(log: OperatorLog, agent: OffPolicyAgent, n_step: int) -> Logged:
    size, rewards = max(len(log), n_step), log.rewards
    storage = make_storage(agent, size, 1, n_step, "pretrain.records")
    rewards = np.zeros(len(log), np.float32) if rewards is None else rewards
    rewards = rewards.clip(-1, 1) if agent.clip_rewards else rewards
    outcome = Outcome(log.next_observations, rewards, log.terminated, None, None)
    actions = _positions(log, agent.interface.choices) if agent.interface.choices else log.actions
    storage.fill(np.diff(log.episode, prepend=-1) != 0, log.observations, actions, outcome)
    return Logged(storage, Sampler(agent.stream.rng), log.rewards is not None)


def _positions(log: OperatorLog, choices: list) -> np.ndarray:
    known = {tuple(np.float32(choice).ravel()): i for i, choice in enumerate(choices)}
    made, which = np.unique(log.actions, axis=0, return_inverse=True)
    if unknown := [action for action in made if tuple(action) not in known]:
        raise UserError(
            f"{log.source}, column {', '.join(log.action_names)}: {unknown[0].tolist()} is not "
            f"one of the agent's actions, which are {choices[:20]}."
        )
    return np.array([known[tuple(action)] for action in made])[which]
