"""Method F on NeoRL-2's logs (CC BY 4.0), scored in its simulators, and on the weak Pendulum log.

python benchmarks/neorl.py SIMULATORS LOGS OUT [--tasks DMSD ...] [--seeds 11 12 13]

SIMULATORS is a checkout of polixir/NeoRL2, and LOGS a folder that holds the .npz files of
polixir/neorl2_dataset at any depth. The cheetah needs mujoco, and the simulators SciPy.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import torch
import weak_operator
import yaml
from plants.cases import run_case

from lit_rl import read_log

EPISODES = {
    "DMSD": 100,
    "DMSD-formula": 100,
    "Pendulum-v1": 100,
    "SafetyHalfCheetah": 10,
    "Pipeline": 20,
}
DMSD_REWARD = " ".join(f"-log(abs(next(x{i}) - next(x{i + 4})) + 0.01)" for i in (0, 1))


def with_formula(archive: Path, folder: Path) -> Path:
    """The same log as a table and a spec. Each episode gains a row for its last state."""
    log = read_log(archive)
    ends = np.flatnonzero(np.append(np.diff(log.episode), 1))
    rows = np.column_stack([log.episode, log.observations, log.actions])
    last = np.column_stack([log.episode, log.next_observations, log.actions])[ends]
    readings = [f"x{i}" for i in range(6)]
    table = pl.DataFrame(np.insert(rows, ends + 1, last, 0), ["run", *readings, "u0", "u1"])
    table.write_parquet(folder / "log.parquet")
    spec = {"files": "log.parquet", "episode": "run", "observations": readings}
    spec |= {"actions": {"u0": [-1, 1], "u1": [-1, 1]}, "reward": DMSD_REWARD}
    (folder / "log.yaml").write_text(yaml.safe_dump(spec))
    return folder / "log.yaml"


def truth(task: str, policy) -> tuple[float, float]:
    envs = [
        gym.make(task.removesuffix("-formula"), disable_env_checker=True)
        for _ in range(EPISODES[task])
    ]
    for env in envs:
        env.unwrapped.target_flow_rate = None  # or Pipeline keeps one that was drawn with no seed
    obs = np.array([env.reset(seed=10_000 + i)[0] for i, env in enumerate(envs)])
    levers, rewards = np.zeros((len(envs), len(policy.action_names))), []
    policy.reset()
    for _ in range(envs[0].spec.max_episode_steps):
        names = [*policy.past.readings, *policy.action_names]
        given = dict(zip(names, np.hstack([obs, levers]).T, strict=True))
        levers = np.column_stack([*policy.step(given).values()])
        steps = [env.step(own) for env, own in zip(envs, levers, strict=True)]
        obs = np.array([step[0] for step in steps])
        rewards.append([step[1] for step in steps])
    return float(np.mean(rewards)), 0.0


def log_of(task: str, logs: Path, folder: Path) -> Path:
    if task == "Pendulum-v1":
        weak_operator.write(folder / "weak.npz")
        return folder / "weak.npz"
    archive = next(logs.rglob(f"{task.removesuffix('-formula')}-high-100000-train.npz"))
    return with_formula(archive, folder) if task.endswith("-formula") else archive


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("simulators", "logs", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tasks", nargs="+", default=list(EPISODES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    options = parser.parse_args()
    sys.path.append(str(options.simulators))
    import neorl2  # noqa: F401  (registers the simulators)

    torch.set_num_threads(1)
    options.out.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        for task in options.tasks:
            with tempfile.TemporaryDirectory() as scratch:
                log = log_of(task, options.logs, Path(scratch))
                result = run_case(log, seed, partial(truth, task), Path(scratch, "run"), False)
                result["operator"] = float(read_log(log).rewards.mean())
            result |= {"task": task, "seed": seed}
            (options.out / f"{task}-{seed}.json").write_text(json.dumps(result))
            print(json.dumps(result), flush=True)
