"""The steps on a machine that are kept to learn from, and the log that they make."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lit_rl.logs import OperatorLog
from lit_rl.logs.transitions import find_transitions
from lit_rl.machines.controller import Step
from lit_rl.past import Past

FIRST, LATEST = 10_000, 10_000  # steps
RECENT, SLUMP = 5000, 0.2  # steps, and a quantile


class Memory:
    """Of the steps since the plant last changed: the first, which probed it, and the latest."""

    def __init__(self, log: OperatorLog) -> None:
        self.names = [*log.rows.observations, *log.rows.actions, *log.task.further]
        self._rows = np.zeros((FIRST + LATEST, len(self.names) + 2), np.float32)
        self.kept = self.count = 0
        self.changed = False  # so that the log no longer shows this plant

    @property
    def rows(self) -> np.ndarray:
        """The named columns, the reward, and whether the row follows the one before."""
        return self._rows[: self.kept]

    def add(self, step: Step) -> None:
        if self.kept == len(self._rows):
            self.kept -= LATEST // 4
            self._rows[FIRST : self.kept] = self._rows[FIRST + LATEST // 4 :]
            self._rows[FIRST, -1] = False
        self._rows[self.kept] = [*map(step.row.get, self.names), step.reward, step.follows]
        self.kept, self.count = self.kept + 1, self.count + 1

    def forget_all_but(self, latest: int) -> None:
        self._rows[:latest] = self.rows[-latest:]
        self.kept, self.count, self.changed = latest, latest, True

    def has_slumped(self, steps: int) -> bool:
        """Whether the latest steps earned less than such stretches mostly did before them."""
        rewards = self.rows[-RECENT:, -2]
        if len(rewards := rewards[np.isfinite(rewards)]) < 2 * steps:
            return True
        *earlier, latest = rewards[len(rewards) % steps :].reshape(-1, steps).mean(1)
        return bool(latest < np.quantile(earlier, SLUMP))

    def after(self, log: OperatorLog, order: Past, latest: int | None = None) -> OperatorLog:
        """That log's rows unless the plant has changed, and then these. Or only the `latest`."""
        old, limits, new = log.rows, log.rows.limits or {}, self.rows[-(latest or 0) :]
        kept, starts = slice(0 if self.changed or latest else None), new[:, -1] == 0
        starts[:1] = True

        def join(theirs: Any, ours: np.ndarray) -> np.ndarray:
            return np.concatenate([np.broadcast_to(theirs, len(old))[kept], ours])

        def columns(theirs: dict[str, np.ndarray], names: Any) -> dict[str, np.ndarray]:
            return {name: join(theirs[name], new[:, self.names.index(name)]) for name in names}

        rows = replace(
            old,
            observations=columns(old.observations, order.readings),
            actions=columns(old.actions, order.levers),
            limits={name: limits[name] for name in order.levers},
            rewards=join(old.rewards, new[:, -2]),
            starts=join(old.starts, starts),
            terminated=join(old.terminated, np.zeros(len(new), bool)),
            wanted=join(old.wanted, np.ones(len(new), bool)),
            task=replace(log.task, further=columns(log.task.further, log.task.further)),
            locate=lambda row: f"{old.source} and the machine's steps, row {row + 1:,}",
            time=None,
        )
        return OperatorLog(rows, find_transitions(rows)[0])

    def state_dict(self) -> dict[str, Any]:
        rows = torch.from_numpy(self.rows.copy())
        return {"names": self.names, "rows": rows, "count": self.count, "changed": self.changed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept, self.count, self.changed = len(state["rows"]), state["count"], state["changed"]
        places = [*map(state["names"].index, self.names), -2, -1]
        self.rows[:] = state["rows"].numpy()[:, places]
