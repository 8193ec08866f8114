"""TD3 beside Stable-Baselines3's SAC and TD3, by return and time after 50,000 steps of MuJoCo.

python benchmarks/mujoco_returns.py OUT [--tasks Hopper ...] [--seeds 41 ...] [--agents ours ...]

Needs the `benchmarks` extra. Each run has one thread, and is scored on the same ten starts without
noise. It is kept in OUT, so a study that is stopped goes on.
"""

import argparse
import json
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean

import gymnasium as gym
import numpy as np
import torch
from joblib import Parallel, delayed

from lit_rl import load_policy, train

STEPS, STARTS = 50_000, range(10_000, 10_010)
TASKS, AGENTS = ("HalfCheetah", "Hopper", "Walker2d", "Ant"), ("ours", "SAC", "TD3")


def ours(task: str, seed: int):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"env.id": task, "seed_everything": seed, "folder": folder, "threads": 1}
        quiet = {"evaluation.every": 0, "trainer.enable_progress_bar": False}
        train("td3_mujoco", settings | quiet | {"stop.steps": STEPS})
        return load_policy(Path(folder, "checkpoints", "last.ckpt"))


def peer(name: str, task: str, seed: int):
    """With the settings of the RL Baselines3 Zoo."""
    import stable_baselines3
    from stable_baselines3.common.noise import NormalActionNoise

    env, settings = gym.make(task), {"learning_starts": 10_000, "seed": seed, "device": "cpu"}
    if name == "TD3":
        zeros = np.zeros(env.action_space.shape)
        settings |= {"learning_rate": 1e-3, "action_noise": NormalActionNoise(zeros, zeros + 0.1)}
    model = getattr(stable_baselines3, name)("MlpPolicy", env, **settings).learn(STEPS)
    return lambda obs: model.predict(obs, deterministic=True)[0]


def play(policy, task: str, seed: int) -> float:
    env, total, over = gym.make(task), 0.0, False
    obs, _ = env.reset(seed=seed)
    while not over:
        obs, reward, ended, cut, _ = env.step(policy(obs))
        total, over = total + float(reward), ended or cut
    return total


def case(agent: str, name: str, seed: int, out: Path) -> None:
    if (path := out / f"{name}-{agent}-{seed}.json").exists():
        return
    torch.set_num_threads(1)
    task, started = f"{name}-v5", time.perf_counter()
    policy = ours(task, seed) if agent == "ours" else peer(agent, task, seed)
    result = {"task": name, "agent": agent, "seconds": time.perf_counter() - started}
    result["return"] = fmean(play(policy, task, start) for start in STARTS)
    path.write_text(json.dumps(result))


def summarise(out: Path) -> None:
    cases, ratios = [json.loads(path.read_text()) for path in sorted(out.glob("*.json"))], []
    for task in TASKS:
        means = {}
        for agent in AGENTS:
            if own := [x for x in cases if (x["task"], x["agent"]) == (task, agent)]:
                means[agent] = fmean(returns := [round(x["return"]) for x in own])
                seconds = fmean(x["seconds"] for x in own)
                print(f"{task:12} {agent:5} {means[agent]:6.0f} {returns} in {seconds:.0f} s")
        if len(means) == len(AGENTS):
            ratios.append(means.pop("ours") / max(means.values()))
    if ratios and min(ratios) > 0:
        print(f"Over {len(ratios)} tasks: {geometric_mean(ratios):.2f} times the better peer.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--agents", nargs="+", default=AGENTS, choices=AGENTS)
    parser.add_argument("--seeds", nargs="*", type=int, default=[41, 42, 43])
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    grid = product(options.seeds, options.tasks, options.agents)
    Parallel(options.workers)(delayed(case)(a, task, seed, options.out) for seed, task, a in grid)
    summarise(options.out)
