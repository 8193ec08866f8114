"""What data sets call the parts of a step, and where their episodes end."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.rows import Rows, after

STATE = "(observation|state|ob)s?"
ROLES = {
    "observations": f"obs|observations|{STATE}",
    "actions": "actions|action|acts?|acs",
    "next_observations": f"next_obs|next_observations|(next|new)_?{STATE}|{STATE}_?(next|2|tp1)",
    "rewards": "reward|rewards|rews?|next_reward",
    "episode": "episode|(episode|ep|traj|trajectory)_?(ids?|index|idx|number)",
    "terminated": "(is_)?(terminals?|terminated|terminations?)",
    "going_on": "not_?(dones?|terminals?)",
    "truncated": r"(is_|.*limit_)?(time_?outs?|truncated|truncations?)",
    "done": "(is_|next_)?dones?(_float)?",
    "last": "is_last|(episode|ep)_?ends?",
    "first": "is_first|(episode|ep)_?starts?",
}
FLAGS = ("terminated", "going_on", "truncated", "done", "last", "first")
LIKE_AN_END = r"done|termin|trunc|time_?out|reset|^masks?$|discount|over$|finish"
LIKE_AN_END += r"|(^|_)(end|last|first|start|final)(s|ed)?(_step|_flag)?$|^(end_of|new)_ep"


def find_roles(names: Iterable[str]) -> dict[str, list[str]]:
    """The names that have each role, the most usual first. Other names like an end have role ""."""
    found: dict[str, list[str]] = {}
    keys = {name: re.sub(r"[\W_]+", "_", name.strip().lower()) for name in names}
    for role, pattern in ROLES.items():
        if fitting := [name for name, key in keys.items() if re.fullmatch(pattern, key)]:
            usual = pattern.split("|")
            found[role] = sorted(
                fitting, key=lambda x: usual.index(keys[x]) if keys[x] in usual else len(usual)
            )
    taken = {name for each in found.values() for name in each}
    found[""] = [
        name for name, key in keys.items() if name not in taken and re.search(LIKE_AN_END, key)
    ]
    return found


def mark_episodes(
    rows: Rows, roles: dict[str, list[str]], read: Callable[[str], np.ndarray]
) -> None:
    """Adds the ends that the flags and the next states show, and refuses flags that disagree."""

    def flagged(role: str) -> np.ndarray:
        flags = np.zeros(len(rows), bool)
        for name in roles.get(role, ()):
            values = read(name)
            if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
                row = int(wrong.argmax())
                raise UserError(
                    f'{rows.locate(row)}, column "{name}": {values[row]:g}, where only 0 and 1 '
                    "have a meaning."
                )
            flags |= values == (role != "going_on")
        return flags

    truncated, done = flagged("truncated"), flagged("done") | flagged("going_on")
    rows.terminated = flagged("terminated") if "terminated" in roles else done & ~truncated
    rows.starts |= flagged("first") | after(rows.terminated | truncated | done | flagged("last"))
    lengths = np.diff(np.flatnonzero(done & rows.terminated), prepend=-1)
    if "terminated" not in roles and len(lengths) > 2 and (lengths == lengths[0]).all():
        rows.warnings.append(
            f"{rows.source}: every episode is done after {lengths[0]:,} steps, which was read as "
            'a terminal. If it is a time limit, rename the flag "truncated".'
        )
    if rows.next_observations:
        _follow_next_states(rows)
    for name in roles[""]:
        values = read(name)
        if len(values) == len(rows) and ((values == 0) | (values == 1)).all():
            marked = values == (values.mean() < 0.5)
            if (marked & ~rows.starts).any() and (inside := marked & ~rows.ends).any():
                raise UserError(
                    f'{rows.locate(int(inside.argmax()))}: "{name}" seems to mark an episode\'s '
                    'end or start. Rename it "terminated", "truncated" or "episode_starts", or '
                    "remove it."
                )


def _follow_next_states(rows: Rows) -> None:
    """Where a next state is not the following row's state, the rows are not one episode."""
    breaks = np.zeros(len(rows) - 1, bool)
    for now, later in zip(
        rows.observations.values(), (rows.next_observations or {}).values(), strict=True
    ):
        differs = np.flatnonzero(now[1:] != later[:-1])
        a, b = now[differs + 1], later[differs]
        breaks[differs] |= np.isfinite(a) & np.isfinite(b) & ~np.isclose(a, b, 1e-6, 0)
    inside = ~rows.starts[1:]
    if (breaks & inside).sum() > max(inside.sum() / 2, 2):
        rows.warnings.append(
            f"{rows.source}: most next states are not the following row's state. If the rows are "
            "shuffled, the transitions hold, but the episodes and their returns mean nothing."
        )
        return
    terminals = rows.terminated[1:-1]
    if terminals.sum() > 1 and (breaks[:-1] & ~breaks[1:] & inside[:-1])[terminals].all():
        raise UserError(
            f"{rows.locate(int(terminals.argmax()) + 1)}: by the next states, each row that is "
            'flagged as an end is the first of its episode. Rename the flag "episode_starts".'
        )
    rows.starts[1:] |= breaks
