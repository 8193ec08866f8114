"""How well a policy predicts what the operators did."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs import Fingerprint, OperatorLog
from lit_rl.logs.checks.plot import save_png
from lit_rl.logs.checks.problems import copied_actions

Policy = Callable[[np.ndarray], np.ndarray]

BETTER, WORSE, CANNOT_TELL = "better than the baselines", "worse", "cannot tell"
STRETCHES = 10
T_CRITICAL = 3.25  # Student's t for STRETCHES - 1 degrees of freedom, 99% two-sided
FEWEST_MOVES = 20
# Random weights can follow the operator a little by luck, so a little is not enough. A policy
# must explain a share of the actions' variance, and a share of what a straight line explains.
LEAST_EXPLAINED = 0.5
LEAST_OF_LINEAR, LEAST_OF_LINEAR_IF_NO_LOG_SEEN = 0.95, 0.99
LINEAR_FIT_ROWS = 20_000
BATCH = 8192
PLOTTED_ROWS, PLOTTED_LEVERS = 5000, 12


@dataclass(frozen=True)
class Stray:
    """How far one lever's action is from the operator's, in the lever's own units."""

    median: float
    p95: float
    max: float
    outside_operator_range: float  # the share of rows

    def __str__(self) -> str:
        return (
            f"strays from the operator by {self.median:.3g} (median), {self.p95:.3g} (95th "
            f"percentile) and {self.max:.3g} (most), and leaves the range that operators used in "
            f"{self.outside_operator_range:.1%} of rows."
        )


@dataclass(frozen=True)
class Verdict:
    """Errors are root mean squares, as shares of each lever's range. None: nothing to score."""

    verdict: str
    reason: str
    transitions: int  # in the whole log
    unseen: int
    scored: int = 0
    moved: int = 0
    action_error: float | None = None
    hold_last_error: float | None = None
    mean_action_error: float | None = None
    moved_action_error: float | None = None
    moved_hold_last_error: float | None = None
    moved_mean_action_error: float | None = None
    stray: dict[str, Stray] = field(default_factory=dict)
    plot: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [
            f"Imitation: {self.verdict}. {self.reason}",
            f"Training did not see {self.unseen:,} of the log's {self.transitions:,} transitions.",
        ]
        if self.stray:
            overall = self.action_error, self.hold_last_error, self.mean_action_error
            moved = (
                self.moved_action_error,
                self.moved_hold_last_error,
                self.moved_mean_action_error,
            )
            line = "{:34}{:>13}{:>13}{:>13}".format
            lines += [
                "",
                line("Error, as a share of the range", "policy", "hold last", "mean action"),
                line(f"all {self.scored:,} rows", *map(_percent, overall)),
                line(f"{self.moved:,} rows where a lever moved", *map(_percent, moved)),
                "",
                *(f"{name} {stray}" for name, stray in self.stray.items()),
                "This measures likeness to the operator, and says nothing of the return.",
            ]
        return "\n".join(lines + ([f"Plot: {self.plot}"] if self.plot else []))


@dataclass(frozen=True)
class Errors:
    """The squared error of the policy and of each baseline on some rows, in time order."""

    policy: np.ndarray
    hold: np.ndarray
    mean: np.ndarray

    @classmethod
    def on(
        cls, chosen: np.ndarray, logged: np.ndarray, predicted: np.ndarray, previous: np.ndarray
    ) -> Errors:
        """`chosen` marks the levers to score in each row.

        The mean is taken over those same actions, so that no constant can do better than it.
        """
        mean = (logged * chosen).sum(0) / chosen.sum(0).clip(1)
        rows = chosen.any(1)
        return cls(
            *(
                ((guess - logged) ** 2 * chosen)[rows].sum(1) / chosen[rows].sum(1)
                for guess in (predicted, previous, mean)
            )
        )

    def __len__(self) -> int:
        return len(self.policy)

    def explained(self, squared_error: float) -> float:
        """The share of the actions' variance that a guess with this error explains."""
        return 1 - squared_error / (self.mean.mean() or 1)


def judge(
    policy: Policy, log: OperatorLog, seen: list[Fingerprint], plot_path: str | Path | None
) -> Verdict:
    """Scores `policy` on the part of `log` that is in none of the fingerprints `seen`."""
    unseen = log.unseen(seen)
    scored = unseen.select(np.isfinite(unseen.previous_actions).all(1))
    base = Verdict(CANNOT_TELL, "", len(log), len(unseen), len(scored))
    if not len(scored):
        lack = (
            "No unseen row has an action before it to compare with."
            if len(unseen)
            else "Training saw all of this log."
        )
        return replace(base, reason=f"{lack} Judge the policy on a log with other episodes.")
    predicted = _predict(policy, scored)
    if not np.isfinite(predicted).all():
        return replace(base, verdict=WORSE, reason="The policy gives actions that are not finite.")

    lowest, highest = log.actions.min(0), log.actions.max(0)
    span = (
        highest - lowest
        if log.action_low is None or log.action_high is None
        else log.action_high - log.action_low
    )
    span = np.where(span > 0, span, 1).astype(float)
    actions = scored.actions / span, predicted / span, scored.previous_actions / span
    moves = scored.actions != scored.previous_actions
    overall, moved = Errors.on(np.ones_like(moves), *actions), Errors.on(moves, *actions)
    share = LEAST_OF_LINEAR if seen else LEAST_OF_LINEAR_IF_NO_LOG_SEEN
    needed = max(LEAST_EXPLAINED, share * overall.explained(_linear_error(log, scored, span)))
    verdict, reason = _decide(overall, moved, needed)
    if verdict == BETTER and (copy := next(copied_actions(log), None)):
        verdict, reason = CANNOT_TELL, copy
    if verdict == BETTER and seen and len(unseen) == len(log):
        reason += " This holds if the log is new, and not training's own, averaged or rescaled."
    distances = np.percentile(np.abs(predicted - scored.actions), [50, 95, 100], axis=0)
    outside = ((predicted < lowest) | (predicted > highest)).mean(0)
    strays = [Stray(*lever) for lever in np.vstack([distances, outside]).T.tolist()]
    if plot_path:
        _plot(Path(plot_path), scored, predicted, verdict)
    return replace(
        base,
        verdict=verdict,
        reason=reason,
        moved=len(moved),
        action_error=_root(overall.policy),
        hold_last_error=_root(overall.hold),
        mean_action_error=_root(overall.mean),
        moved_action_error=_root(moved.policy),
        moved_hold_last_error=_root(moved.hold),
        moved_mean_action_error=_root(moved.mean),
        stray=dict(zip(log.action_names, strays, strict=True)),
        plot=str(plot_path) if plot_path else None,
    )


def _root(squares: np.ndarray) -> float | None:
    return float(np.sqrt(squares.mean())) if len(squares) else None


def _percent(error: float | None) -> str:
    return "-" if error is None else f"{error:.2%}"


def _predict(policy: Policy, log: OperatorLog) -> np.ndarray:
    batches = [log.observations[start : start + BATCH] for start in range(0, len(log), BATCH)]
    predicted = np.concatenate([np.asarray(policy(batch), float) for batch in batches])
    if predicted.size != log.actions.size:
        raise UserError(
            f"The policy sets {predicted.size // len(log)} levers, and {log.source} has "
            f"{len(log.action_names)}: {', '.join(log.action_names)}. Use a log of its machine."
        )
    return predicted.reshape(log.actions.shape)


def _linear_error(log: OperatorLog, scored: OperatorLog, span: np.ndarray) -> float:
    """The mean squared error on the scored rows of a least-squares line through the whole log."""
    sample = log.select(slice(None, None, 1 + len(log) // LINEAR_FIT_ROWS))
    states, actions = sample.observations.astype(float), sample.actions.astype(float)
    slopes = np.linalg.lstsq(states - states.mean(0), actions - actions.mean(0))[0]
    fitted = (scored.observations - states.mean(0)) @ slopes + actions.mean(0)
    return float(np.mean(((fitted - scored.actions) / span) ** 2))


def _decide(overall: Errors, moved: Errors, needed: float) -> tuple[str, str]:
    if len(moved) < FEWEST_MOVES:
        return CANNOT_TELL, (
            f"A lever moved in {len(moved)} of the {len(overall):,} rows scored, and it takes "
            f"{FEWEST_MOVES} to judge by. Record more of the operator's moves."
        )
    tests = {
        "the mean action over all rows": (overall.policy, overall.mean),
        "holding the last action where a lever moved": (moved.policy, moved.hold),
        "the mean action where a lever moved": (moved.policy, moved.mean),
    }
    if lost := [name for name, (ours, theirs) in tests.items() if _clearly_below(theirs, ours)]:
        return WORSE, f"It is further from the operator than {', and than '.join(lost)}."
    if open_ := [
        name for name, (ours, theirs) in tests.items() if not _clearly_below(ours, theirs)
    ]:
        return CANNOT_TELL, f"Its difference from {', and from '.join(open_)} is within the noise."
    if (explained := overall.explained(overall.policy.mean())) < needed:
        return CANNOT_TELL, (
            f"It explains {explained:.1%} of the variance in the operator's actions, and on this "
            f"log it takes {needed:.1%} to rule out a lucky guess."
        )
    reason = "It is closer to the operator than both baselines where a lever moved, and than "
    if overall.policy.mean() < overall.hold.mean():
        return BETTER, reason + "both over all rows."
    return BETTER, reason + "the mean action over all rows, where holding is closer still."


def _clearly_below(errors: np.ndarray, others: np.ndarray) -> bool:
    """A t-test on the means of long stretches, since neighbouring rows are not independent."""
    gains = np.array([part.mean() for part in np.array_split(others - errors, STRETCHES)])
    spread = gains - gains.mean()
    # Stretches that are short beside the plant's drift still resemble their neighbours.
    likeness = np.clip(spread[1:] @ spread[:-1] / (spread @ spread or 1), 0, 0.9)
    variance = gains.var(ddof=1) / STRETCHES * (1 + likeness) / (1 - likeness)
    return gains.mean() > T_CRITICAL * np.sqrt(variance) + 1e-12


def _plot(path: Path, log: OperatorLog, predicted: np.ndarray, verdict: str) -> None:
    from matplotlib.figure import Figure

    names, shown = log.action_names[:PLOTTED_LEVERS], slice(PLOTTED_ROWS)
    figure = Figure(figsize=(11, 1 + 2.2 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for i, (name, panel) in enumerate(zip(names, panels, strict=True)):
        for boundary in np.flatnonzero(np.diff(log.episode[shown]))[:100]:
            panel.axvline(boundary + 0.5, color="0.85", linewidth=0.8)
        panel.plot(
            log.actions[shown, i],
            color="0.2",
            linewidth=1,
            drawstyle="steps-post",
            label="operator",
        )
        panel.plot(predicted[shown, i], color="tab:orange", linewidth=1, label="policy")
        panel.set_title(name, loc="left", parse_math=False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.suptitle(f"Imitation: {verdict}")
    panels[-1].set_xlabel(
        f"Unseen steps ({min(len(log), PLOTTED_ROWS):,} of {len(log):,}); grey lines part episodes"
    )
    save_png(figure, path)
