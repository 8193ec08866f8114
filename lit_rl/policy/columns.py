"""Whether a log's columns are a policy's."""

import math

from lit_rl.envs.interface import Interface
from lit_rl.errors import UserError
from lit_rl.logs import OperatorLog


def as_seen_by(interface: Interface, log: OperatorLog) -> OperatorLog:
    """The log, with as much of the past in its states as the policy has."""
    if not log.rows.task:
        return log
    return log.with_past(*log.past.at_least(*interface.past.depths).depths)


def check_columns(log: OperatorLog, interface: Interface, owner: str) -> None:
    if not interface.choices:
        log.require_continuous(owner)
    if interface.is_image:
        raise UserError(f"A log holds readings, and {owner} gives images.")
    for kind, logged, count, names in (
        (
            "observation",
            log.observation_names,
            interface.observation_shape[0],
            interface.observation_names,
        ),
        ("action", log.action_names, math.prod(interface.action_shape), interface.action_names),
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


def _plain(names: list[str]) -> list[str]:
    return [name.casefold().strip() for name in names]
