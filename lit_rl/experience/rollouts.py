"""Playing whole episodes with a fixed policy."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from lit_rl.envs.failures import explain
from lit_rl.envs.vector import Envs
from lit_rl.errors import Interruption, UserError

FIRST_SEED = 10_000
ATARI_EPSILON = 0.001  # as Rainbow and the Atari 100k agents are scored
STUCK = 30  # sightings of one screen, with no reward between them


class Endless(Exception):
    """An episode went on for longer than was allowed."""


class Played(NamedTuple):
    score: float
    # If recorded, for each step: observation, action, reward, next observation, terminal.
    steps: list[tuple[np.ndarray, np.ndarray, float, np.ndarray, bool]]


class Chance:
    """One episode's random actions, which depend on its own seed alone.

    A game that has come to a stand waits thousands of steps for ε to free it, and nothing happens
    meanwhile. So it gets its random action at once.
    """

    def __init__(self, envs: Envs, epsilon: float, seed: int) -> None:
        self.interface, self.epsilon = envs.interface, epsilon
        self.rng = np.random.default_rng(seed)
        self.screens: Counter[int] = Counter()

    def instead_of(self, action: np.ndarray, obs: np.ndarray, reward: float) -> np.ndarray:
        stuck = False
        if self.interface.stacked:
            if reward:
                self.screens.clear()
            self.screens[screen := zlib.crc32(obs.tobytes())] += 1
            stuck = self.screens[screen] > STUCK
        if stuck or self.rng.random() < self.epsilon:
            return self.rng.choice(self.interface.choices)
        return action


def play(
    policy: Callable[[np.ndarray], np.ndarray],
    envs: Envs,
    seeds: range,
    record: bool = False,
    epsilon: float | None = 0.0,
    longest: float = math.inf,
) -> Iterator[Played]:
    """One episode for each reset seed, in the seeds' order, on as many copies as there are.

    An episode is cut at `envs.window`. With `epsilon` None, it is what the field uses.
    """
    if epsilon is None:
        epsilon = ATARI_EPSILON if envs.interface.stacked else 0.0
    if epsilon and not envs.interface.choices:
        raise UserError(f"epsilon is {epsilon}, but must be 0 when actions are continuous.")
    playing = np.arange(envs.count)  # each copy's episode; past the last one, a copy idles
    unplayed = count(envs.count)
    scores, lengths, rewards = np.zeros((3, envs.count))
    steps: list[list] = [[] for _ in playing]
    chances = [Chance(envs, epsilon, seeds.start + i) for i in range(envs.count) if epsilon]
    done: dict[int, Played] = {}
    obs = envs.reset(seeds.start + playing)
    for wanted in range(len(seeds)):
        while wanted not in done:
            actions = _ask(policy, obs)
            for env, chance in enumerate(chances):
                actions[env] = chance.instead_of(actions[env], obs[env], rewards[env])
            outcome = envs.step(actions)
            scores += (rewards := outcome.reward)
            lengths += 1
            if record:
                parts = obs, actions, rewards, outcome.next_obs, outcome.terminal
                for episode, step in zip(steps, zip(*parts, strict=True), strict=True):
                    episode.append(step)
            obs = outcome.obs
            ended = outcome.ended | (lengths >= (envs.window or math.inf))
            for env in np.flatnonzero(ended):
                done[playing[env]] = Played(float(scores[env]), steps[env])
                playing[env], scores[env], lengths[env], steps[env] = next(unplayed), 0, 0, []
                if epsilon:
                    chances[env] = Chance(envs, epsilon, seeds.start + playing[env])
            if (restart := ended & (playing < len(seeds))).any():
                obs = envs.reset(seeds.start + playing, restart)
            if lengths.max() > longest:
                raise Endless
        yield done.pop(wanted)


def _ask(policy: Callable[[np.ndarray], np.ndarray], obs: np.ndarray) -> np.ndarray:
    try:
        return policy(obs)
    except UserError, OSError:
        raise
    except Exception as error:
        raise Interruption(explain("The agent", error)) from error
