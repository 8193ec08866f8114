"""Settings compared across Atari games, as Agarwal and others (2021) advise for few seeds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lit_rl.workflows.reports import statistics
from lit_rl.workflows.reports.published import AGENTS, SCORES
from lit_rl.workflows.reports.runs import Group, Run
from lit_rl.workflows.reports.statistics import interquartile_mean

GAME = re.compile(r"(?:.*:)?(?:ALE/)?([A-Za-z]+?)(?:NoFrameskip)?-v\d")


def normalised(game: str, scores: Any) -> np.ndarray:
    """0 is random play, and 1 a human."""
    random, human, *_ = SCORES[game]
    return (np.asarray(scores) - random) / (human - random)


@dataclass
class Setting:
    label: str
    runs: dict[str, list[Run]]  # by game

    def scores(self, steps: float | None = None) -> list[np.ndarray]:
        """For each game, each run's last evaluation, or its evaluation at this step."""

        def score(run: Run) -> float:
            at, returns = run.evaluations["steps"], run.evaluations["mean_return"]
            return returns[-1] if steps is None else returns[at == steps][0]

        return [normalised(game, [*map(score, runs)]) for game, runs in self.runs.items()]

    def reaching(self, level: float) -> dict[str, Any]:
        """The first evaluation that all runs share at which their IQM is at least this."""
        runs = [run for own in self.runs.values() for run in own]
        for steps in reduce(np.intersect1d, [run.evaluations["steps"] for run in runs]).tolist():
            if _of_runs(self.scores(steps)) >= level:
                times = [np.interp(steps, x.episodes["steps"], x.episodes["seconds"]) for x in runs]
                return {"steps_to_first": steps, "seconds_to_first": float(np.mean(times))}
        return {"steps_to_first": "never"}


def _of_runs(scores: list[np.ndarray]) -> np.ndarray:
    return interquartile_mean(np.concatenate(scores, -1))


def _of_means(scores: list[np.ndarray]) -> np.ndarray:
    return interquartile_mean(np.stack([own.mean(-1) for own in scores], -1))


@dataclass
class Suite:
    """Settings that were evaluated on the same games."""

    games: tuple[str, ...]
    settings: list[Setting]

    @property
    def published(self) -> dict[str, np.ndarray]:
        scores = np.stack([normalised(game, SCORES[game][2:]) for game in self.games], 1)
        return dict(zip(AGENTS, scores, strict=True))

    def rows(self) -> Iterator[dict[str, Any]]:
        first = self.settings[0].scores()
        for setting in self.settings:
            scores = setting.scores()
            row = {"setting": setting.label, "runs": sum(map(len, scores))}
            row |= statistics.stratified(_of_runs, scores).columns("iqm")
            row |= statistics.stratified(_of_means, scores).columns("iqm_of_means")
            if setting is not self.settings[0]:
                gap = statistics.stratified(lambda a, b: _of_runs(a) - _of_runs(b), scores, first)
                row |= gap.columns("difference")
            row |= setting.reaching(float(_of_runs(first)))
            yield row | {x: float(own.mean()) for x, own in zip(self.games, scores, strict=True)}
        for agent, means in self.published.items():
            row = {
                "setting": f"{agent}, as published",
                "iqm_of_means": float(interquartile_mean(means)),
            }
            yield row | dict(zip(self.games, means.tolist(), strict=True))

    def profile(self) -> Figure:
        """The share of runs above each score. A published agent has one mean for each game."""
        figure = Figure(figsize=(6, 3.8), layout="constrained")
        axes, levels, lines = figure.subplots(), np.linspace(0, 2, 201), []
        for setting in self.settings:
            shares = [(own[:, None] > levels).mean(0) for own in setting.scores()]
            lines += axes.plot(levels, np.mean(shares, 0))
        for means in self.published.values():
            lines += axes.plot(levels, (means[:, None] > levels).mean(0), ":")
        axes.set(xlabel="human-normalised score", ylabel="share of runs above it", ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        labels = [*(setting.label for setting in self.settings), *AGENTS]
        for text in axes.legend(lines, labels, fontsize="small").get_texts():
            text.set_parse_math(False)
        return figure


def find_suites(groups: list[Group]) -> list[Suite]:
    by_label: dict[str, dict[str, list[Run]]] = {}
    for group in groups:
        runs = [run for run in group.finished if run.evaluations["steps"].size]
        if runs and (match := GAME.fullmatch(group.task)) and match[1] in SCORES:
            # A study that has the game as an axis puts it in the label.
            label = " ".join(word for word in group.label.split() if word != f"id={group.task}")
            by_label.setdefault(label or "base", {}).setdefault(match[1], []).extend(runs)
    suites: dict[tuple[str, ...], list[Setting]] = {}
    for label, by_game in by_label.items():
        games = tuple(sorted(by_game))
        suites.setdefault(games, []).append(Setting(label, {x: by_game[x] for x in games}))
    return [Suite(games, settings) for games, settings in suites.items()]
