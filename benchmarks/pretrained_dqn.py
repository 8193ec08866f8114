"""A DQN that is pretrained on 20,000 steps of a CartPole rule which drifts off the track.

python benchmarks/pretrained_dqn.py [SEED ...]
"""

import sys
import tempfile
from itertools import count
from pathlib import Path

import gymnasium as gym
import numpy as np

from lit_rl import train
from lit_rl.logs import write_log

RECORDS = 20_000
LEAN = 0.033  # radians


def write(path: Path, seed: int) -> float:
    """Returns the rule's mean return."""
    env, steps = gym.make("CartPole-v1"), []
    for episode in count():
        obs, ended = env.reset(seed=1000 * seed + episode)[0], False
        while not ended:
            action = int(obs[2] + 0.3 * obs[3] > LEAN)
            after, reward, terminated, truncated, _ = env.step(action)
            steps.append((episode, obs, [action], reward, terminated, truncated, after))
            obs, ended = after, terminated or truncated
        if len(steps) >= RECORDS:
            break
    names = "episode observations actions rewards terminated truncated next_observations".split()  # noqa: SIM905
    write_log(path, **dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)))
    return len(steps) / (episode + 1)


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or [11, 12, 13]):
        with tempfile.TemporaryDirectory() as scratch:
            level = write(log := Path(scratch, "log.npz"), seed)
            settings = {
                "pretrain.log": str(log),
                "folder": f"{scratch}/run",
                "seed_everything": seed,
            }
            settings |= {"evaluation.every": 2000, "evaluation.episodes": 30}
            run = train("dqn_weighted_cartpole", settings | {"trainer.enable_progress_bar": False})
            scores = {steps: round(score) for steps, score in run.evaluations.items()}
            print(f"Seed {seed}: the rule scores {level:.0f}; evaluations: {scores}", flush=True)
