"""Writes weak.npz: 150 Pendulum episodes of a fixed rule that pumps with little torque."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from lit_rl.logs import write_log

PUMP = 0.26  # of the full torque


def rule(obs: np.ndarray) -> float:
    cos, sin, speed = obs
    if cos > 0.9:
        return np.clip(-10 * np.arctan2(sin, cos) - 2 * speed, -2, 2)
    energy = speed**2 / 2 + 15 * (cos - 1)  # zero at rest on top
    return 2 * PUMP * np.sign(-energy * speed + 1e-9)


def episode(seed: int) -> list[tuple]:
    env, steps = gym.make("Pendulum-v1"), []
    obs, _ = env.reset(seed=seed)
    for _ in range(200):
        action = np.float32([rule(obs)])
        after, reward, *_ = env.step(action)
        steps.append((obs, action, reward, after))
        obs = after
    return steps


def write(path: str | Path) -> None:
    steps = [step for seed in range(150) for step in episode(seed)]
    obs, actions, rewards, after = map(np.float32, zip(*steps, strict=True))
    row = np.arange(len(steps))
    write_log(
        path,
        episode=row // 200,
        observations=obs,
        actions=actions,
        rewards=rewards,
        terminated=np.zeros(len(row), bool),
        truncated=row % 200 == 199,
        next_observations=after,
    )


if __name__ == "__main__":
    write("weak.npz")
    score = np.mean([sum(step[2] for step in episode(seed)) for seed in range(10_000, 10_100)])
    print(f"Wrote weak.npz. On the evaluation seeds the rule scores {score:.0f}.")
