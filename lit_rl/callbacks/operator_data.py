"""Fitting an operator's log to an agent, or saying why it does not fit."""

from dataclasses import replace

import numpy as np

from lit_rl.envs.interface import Interface
from lit_rl.errors import UserError
from lit_rl.logs import OperatorLog

ROUNDING = 1e-4  # of an action's range


def interface_of(log: OperatorLog) -> Interface:
    """With no environment, the limits are the log's own, or else those its actions reach."""
    log.require_continuous("NAF")
    low = log.actions.min(0) if log.action_low is None else log.action_low
    high = log.actions.max(0) if log.action_high is None else log.action_high
    interface = Interface(
        (len(log.observation_names),),
        action_low=low.tolist(),
        action_high=high.tolist(),
        action_shape=low.shape,
    )
    return with_names(interface, log)


def with_names(interface: Interface, log: OperatorLog) -> Interface:
    return replace(
        interface, observation_names=log.observation_names, action_names=log.action_names
    )


def check_columns(log: OperatorLog, interface: Interface, owner: str) -> None:
    log.require_continuous(owner)
    for kind, logged, count, names in (
        (
            "observation",
            log.observation_names,
            interface.observation_shape[0],
            interface.observation_names,
        ),
        ("action", log.action_names, len(interface.action_low), interface.action_names),
    ):
        if len(logged) != count:
            raise UserError(
                f"{log.source} has {len(logged)} {kind} column(s) ({', '.join(logged)}), "
                f"and {owner} has {count}."
            )
        if names and _plain(names) != _plain(logged):
            raise UserError(
                f"{log.source} has the {kind} columns {logged}, and {owner} has {names}."
            )


def check_limits(log: OperatorLog, interface: Interface, owner: str) -> None:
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


def _plain(names: list[str]) -> list[str]:
    return [name.casefold().strip() for name in names]
