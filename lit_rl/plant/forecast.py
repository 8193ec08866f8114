"""What a policy would earn beside the operator, and how sure that is."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.logs import OperatorLog
from lit_rl.plant.history import History, find_history
from lit_rl.plant.model import SHORTEST_STRETCH, Controller, Plant, obstacle
from lit_rl.plant.regression import AS_FITTED, Worlds
from lit_rl.plant.tape import Stretches, Tape

BETTER, WORSE, CANNOT_TELL = "better than the operator", "worse than the operator", "cannot tell"
MEMBERS, DRAWS = 4, 4  # each member is taken as it is, and with so many draws from its doubt
SEED = 2**40  # which no run has
MOST_ROWS, LONGEST = 20_000, 1000
FEWEST_ROWS = 100
BLOCKS = 12
DEVIATIONS = 2.2  # Student's t at 95%, for as many blocks
BEYOND = 0.1  # of a column's range in the log
MOST_BEYOND = 0.1  # of the rows
LIMIT_TOLERANCE = 0.001  # of the rows


@dataclass(frozen=True)
class Forecast:
    """Rewards for each step. The interval is the policy's."""

    operator: float
    policy: float
    low: float
    high: float


class Trial(NamedTuple):
    """A policy on the judged rows. Each is (worlds, rows, …)."""

    levers: Tensor
    after: Tensor
    rewards: Tensor
    elsewhere: Tensor  # one world's rewards on rows from all over the log


class Judgement(NamedTuple):
    verdict: str
    reason: str
    forecast: Forecast | None = None
    past_limits: dict[str, float] | None = None  # shares of the time, the operator's and policy's


class Judges:
    """Models that no policy has rehearsed in, and the rows on whose disturbances they try one."""

    def __init__(self, log: OperatorLog, unseen: OperatorLog) -> None:
        self.tape = tape = Tape(log)
        self.starts, self.lengths = self._pieces(np.isin(tape.log.index, unseen.index))
        self.everywhere = self._pieces(np.ones(len(tape), bool))
        self.obstacle = obstacle(tape)
        if not self.obstacle and self.lengths.sum() < FEWEST_ROWS:
            self.obstacle = (
                f"A forecast takes {FEWEST_ROWS} rows, in unbroken stretches, that training did "
                f"not see, and there are {self.lengths.sum()}."
            )
        self.worlds = Worlds.every(MEMBERS, DRAWS)

    @cached_property
    def history(self) -> History:
        return find_history(self.tape)

    @cached_property
    def plant(self) -> Plant:
        return Plant(self.tape, self.history, MEMBERS, SEED)

    def _pieces(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, lengths = self.tape.pieces(chosen, LONGEST)
        kept = np.flatnonzero(lengths >= SHORTEST_STRETCH)
        kept = kept[:: 1 + lengths[kept].sum() // MOST_ROWS]
        return starts[kept], lengths[kept]

    @cached_property
    def operator(self) -> Trial:
        tape, rows = self.tape, _rows(self.starts, self.lengths)
        assert tape.rewards is not None
        levers, after, rewards = (x[rows][None] for x in (tape.levers, tape.after, tape.rewards))
        return Trial(levers, after, rewards, tape.rewards[_rows(*self.everywhere)])

    def try_out(self, controller: Controller) -> Trial:
        levers, after, rewards = self._roll(controller, self.starts, self.lengths, self.worlds)
        *_, elsewhere = self._roll(controller, *self.everywhere, AS_FITTED)
        return Trial(levers, after, rewards, elsewhere[0])

    @torch.no_grad()
    def _roll(
        self, controller: Controller, starts: np.ndarray, lengths: np.ndarray, worlds: Worlds
    ) -> list[Tensor]:
        rows, parts = [], []
        kinds = np.log2(lengths).astype(int)  # so that short ones do not wait for long ones
        for kind in np.unique(kinds):
            stretches = Stretches.of(starts[kinds == kind], lengths[kinds == kind])
            rollout = self.plant.roll(controller, stretches, worlds)
            parts.append([part.transpose(0, 1)[:, stretches.going] for part in rollout])
            rows.append(stretches.rows[stretches.going])
        order = torch.cat(rows).argsort()
        return [torch.cat(own, 1)[:, order] for own in zip(*parts, strict=True)]

    def gain(self, trial: Trial, over: Trial) -> tuple[float, float]:
        """The mean, and the half width of an interval that serves for its reward too."""
        gain, doubt = self._in_the_models(trial, over)
        chance = max(
            _chance(trial.rewards[0].double() - over.rewards[0], trial.elsewhere - over.elsewhere),
            _chance(trial.rewards[0], trial.elsewhere),
        )
        return gain, math.hypot(doubt, chance)

    def lead(self, trial: Trial, over: Trial) -> tuple[float, float]:
        """The lesser gain, of that on the unseen rows and that on all, and how much less it may be.

        Where only the interval's low end matters, this is the sharper test.
        """
        gain, doubt = self._in_the_models(trial, over)
        elsewhere = trial.elsewhere - over.elsewhere
        return min(gain, float(elsewhere.mean())), math.hypot(doubt, _reach_of_mean(elsewhere))

    def _in_the_models(self, trial: Trial, over: Trial) -> tuple[float, float]:
        """The mean gain on the unseen rows, and how far the log leaves it open."""
        by_world, as_fitted = (trial.rewards - over.rewards).double().mean(1), self.worlds.size == 0
        drawn = (by_world.view(MEMBERS, -1) - by_world[as_fitted, None])[:, 1:].square().mean()
        doubt = DEVIATIONS * float(by_world[as_fitted].var() + drawn) ** 0.5
        return float(by_world[as_fitted].mean()), doubt

    def time_past_limits(self, trial: Trial) -> float:
        low, high = self.tape.limits
        return float(((trial.after < low) | (trial.after > high)).any(2).float().mean())

    def strays(self, trial: Trial, venture: float = 0.0) -> str | None:
        """Says where the policy spends its time beyond all that the log shows, if it does."""
        tape, as_fitted = self.tape, self.worlds.size == 0
        for names, logged, tried in (
            (tape.lever_names, tape.levers, trial.levers),
            (tape.names, tape.after, trial.after),
        ):
            low, high = logged.aminmax(dim=0)
            slack = BEYOND * (high - low) + (
                venture * (high - low) + 0.01 * tape.lever_spans if logged is tape.levers else 0
            )
            outside = (tried[as_fitted] < low - slack) | (tried[as_fitted] > high + slack)
            share, i = outside.float().mean((0, 1)).max(0)
            if share > MOST_BEYOND:
                return (
                    f"It takes {names[i]} well beyond the log's {low[i]:.4g} to {high[i]:.4g} for "
                    f"{share:.0%} of the time, and the log cannot give a figure for that."
                )
        return None

    def judge(self, trial: Trial) -> Judgement:
        if not trial.rewards.isfinite().all():
            return Judgement(CANNOT_TELL, "In the model, the policy's actions are not finite.")
        gain, margin = self.gain(trial, self.operator)
        level = float(self.operator.rewards.double().mean())
        best = float(max(trial.rewards.max(), self.operator.rewards.max())) + 0.0  # not −0
        forecast = Forecast(
            level, level + gain, level + gain - margin, min(best, level + gain + margin)
        )
        theirs, ours = map(self.time_past_limits, (self.operator, trial))
        limits = {"operator": theirs, "policy": ours} if self.tape.task.limits else None
        if strays := self.strays(trial):
            if gain < -margin:
                return Judgement(
                    WORSE, f"The models agree that it earns less. {strays}", None, limits
                )
            return Judgement(CANNOT_TELL, strays, None, limits)
        if gain < -margin:
            verdict, reason = WORSE, "The whole interval lies below the operator's reward."
        elif gain <= margin:
            verdict, reason = CANNOT_TELL, "The operator's reward lies within the interval."
        elif ours > theirs + LIMIT_TOLERANCE:
            verdict, reason = (
                CANNOT_TELL,
                (
                    f"It earns more, but is past a limit for {ours:.2%} of the time, and the "
                    f"operator for {theirs:.2%}."
                ),
            )
        else:
            verdict, reason = BETTER, "The whole interval lies above the operator's reward."
        return Judgement(verdict, reason, forecast, limits)


def _rows(starts: np.ndarray, lengths: np.ndarray) -> Tensor:
    return torch.cat([torch.arange(a, a + n) for a, n in zip(starts, lengths, strict=True)])


def _chance(unseen: Tensor, elsewhere: Tensor) -> float:
    """How far the unseen rows' mean may be from the long run's.

    They may have been a quiet spell, which only the rest of the log can show.
    """
    apart = abs(float(unseen.double().mean() - elsewhere.double().mean()))
    return max(_reach_of_mean(unseen), apart + _reach_of_mean(elsewhere))


def _reach_of_mean(series: Tensor) -> float:
    """From long blocks, since neighbouring rows are not independent."""
    means = torch.stack([part.mean() for part in series.double().tensor_split(BLOCKS)])
    return DEVIATIONS * float(means.var() / BLOCKS) ** 0.5
