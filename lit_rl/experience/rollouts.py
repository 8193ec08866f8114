"""Playing whole episodes with a fixed policy."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from lit_rl.envs.vector import Envs
from lit_rl.errors import Interruption
from lit_rl.experience.collector import check_readings
from lit_rl.experience.stream import explain

FIRST_SEED = 10_000
LONGEST_EPISODE = 200_000


class Endless(Interruption):
    """An episode went on for longer than was allowed."""


class Played(NamedTuple):
    score: float
    # If recorded, for each step: observation, action, reward, next observation, terminal.
    steps: list[tuple[np.ndarray, np.ndarray, float, np.ndarray, bool]]


def play(
    policy: Callable[[np.ndarray], np.ndarray],
    envs: Envs,
    seeds: range,
    record: bool = False,
    longest: int = LONGEST_EPISODE,
) -> Iterator[Played]:
    """One episode for each reset seed, in the seeds' order, on as many copies as there are."""
    try:
        yield from _play(policy, envs, seeds, record, longest)
    except Endless:
        raise
    except Exception as error:
        raise Interruption(explain(error)) from error


def _play(
    policy: Callable[[np.ndarray], np.ndarray], envs: Envs, seeds: range, record: bool, longest: int
) -> Iterator[Played]:
    playing = np.arange(envs.count)  # each copy's episode; past the last one, a copy idles
    unplayed = count(envs.count)
    scores, lengths = np.zeros(envs.count), np.zeros(envs.count, int)
    steps: list[list] = [[] for _ in playing]
    done: dict[int, Played] = {}
    obs = envs.reset(seeds.start + playing)
    for wanted in range(len(seeds)):
        while wanted not in done:
            actions = policy(check_readings(obs))
            outcome = envs.step(actions)
            check_readings(outcome.next_obs, outcome.reward)
            scores += outcome.reward
            lengths += 1
            if record:
                parts = obs, actions, outcome.reward, outcome.next_obs, outcome.terminal
                for episode, step in zip(steps, zip(*parts, strict=True), strict=True):
                    episode.append(step)
            obs = outcome.obs
            for env in np.flatnonzero(outcome.ended):
                done[playing[env]] = Played(float(scores[env]), steps[env])
                playing[env], scores[env], lengths[env], steps[env] = next(unplayed), 0, 0, []
            if (restart := outcome.ended & (playing < len(seeds))).any():
                obs = envs.reset(seeds.start + playing, restart)
            if lengths.max() > longest:
                raise Endless(
                    f"An episode has not ended after {longest:,} steps. "
                    "Set env.kwargs.max_episode_steps."
                )
        yield done.pop(wanted)
