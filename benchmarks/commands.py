"""Seconds for whole commands, start-up included, and for saving, resuming and one action.

SB3 has no commands, so its side is the shortest script that does the same.
"""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import peers
from clock import time_calls

CONFIGS = {"vector": "naf_pendulum --evaluation.every 0", "image": "dqn_pong"}
SB3_CLASSES = {"vector": "TD3", "image": "DQN"}
SB3_LOAD = """
import numpy as np, torch, stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
torch.set_num_threads(1)
model = sb3.{kind}.load("{path}", device="cpu", buffer_size=1)
"""
SB3_EVALUATE = """
from stable_baselines3.common.evaluation import evaluate_policy
evaluate_policy(model, make_vec_env("Pendulum-v1", min({size}, 100)), {size})
"""
SB3_COLLECT = """
env = make_vec_env("Pendulum-v1", min({size} // 1000, 100))
obs, rows = env.reset(), []
for _ in range({size} // env.num_envs):
    action = model.predict(obs, deterministic=True)[0]
    after, reward, done, _ = env.step(action)
    rows.append((obs, action, reward, after, done))
    obs = after
np.savez("sb3.npz", *map(np.array, zip(*rows)))
"""
SB3_EXPORT = """
network = getattr(model.policy, "actor", None) or model.policy.q_net
torch.onnx.export(network, torch.zeros(2, *model.observation_space.shape), "sb3.onnx",
                  dynamic_shapes=({{0: torch.export.Dim("batch")}},))
"""


def python(*arguments: str, code: int = 0) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return time.perf_counter() - start


def lit_rl(command: str, code: int = 0) -> float:
    return python("-m", "lit_rl", *command.split(), code=code)


def our_run(kind: str, steps: int = 400) -> str:
    """Its policy is hardly trained, which does not change what any command costs."""
    if not Path(run := f"{kind}-{steps}").exists():
        length = f"--stop.steps {steps} --model.learning_starts {steps - 8}"
        lit_rl(f"fit --config {CONFIGS[kind]} {length} --folder {run}")
    return run


def sb3_model(kind: str, frames: int = 100):
    if kind == "vector":
        return peers.make_sb3_td3("Pendulum-v1", [64, 64])
    halved = {"handle_timeout_termination": False}  # which lets it keep each stack only once
    return peers.make_sb3_dqn(
        "ALE/Pong-v5",
        4,
        buffer_size=frames,
        optimize_memory_usage=True,
        replay_buffer_kwargs=halved,
    )


def on_run(command: str, kind: str = "vector") -> float:
    return lit_rl(command.replace("RUN", our_run(kind)))


def sb3_script(script: str, size: int = 0, kind: str = "vector") -> float:
    if not (path := Path(f"{kind}.zip")).exists():
        sb3_model(kind).save(path)
    return python("-c", (SB3_LOAD + script).format(kind=SB3_CLASSES[kind], path=path, size=size))


def inspect(rows: int) -> float:
    if not Path(log := f"log-{rows}.csv").exists():
        on_run(f"collect RUN --records {rows} --out {log}")
    return lit_rl(f"inspect {log}")


def report(runs: int) -> float:
    if not Path(folder := f"runs-{runs}").exists():
        for seed in range(runs):
            light = shutil.ignore_patterns("checkpoints")
            shutil.copytree(our_run("vector", 20_000), f"{folder}/{seed}", ignore=light)
    return lit_rl(f"report {folder}")


def our_checkpoint(frames: int, part: str) -> float:
    """Resuming runs from the end of the imports to where the next step could be taken."""
    from lit_rl.callbacks.saving import Saver
    from lit_rl.workflows.fit import fit

    run, marks = our_run("image", frames), {}
    start_training, save = Saver.on_train_start, Saver.save

    def timed_start(*arguments) -> None:
        marks["resume"] = time.perf_counter() - started
        start_training(*arguments)

    def timed_save(*arguments) -> None:
        start = time.perf_counter()
        save(*arguments)
        marks["save"] = time.perf_counter() - start

    Saver.on_train_start, Saver.save, started = timed_start, timed_save, time.perf_counter()
    fit(["--ckpt_path", run])
    return marks[part]


def sb3_checkpoint(frames: int, part: str) -> float:
    """It neither waits for the disk nor restores the games."""
    model = sb3_model("image", frames)
    model.replay_buffer.observations[:] = 1
    start = time.perf_counter()
    model.save("saved.zip")
    model.save_replay_buffer("saved.pkl")
    if part == "resume":
        start = time.perf_counter()
        env = sb3_model("image").env
        type(model).load("saved.zip", env, device="cpu").load_replay_buffer("saved.pkl")
        env.reset()
    return time.perf_counter() - start


def act(kind: str, side: str) -> float:
    import torch

    from lit_rl import load_policy

    torch.set_num_threads(1)
    obs = np.ones(3, np.float32) if kind == "vector" else np.ones((4, 84, 84), np.uint8)
    if side == "SB3":
        return time_calls(partial(sb3_model(kind).predict, obs, deterministic=True))
    if side == "lit_rl":
        return time_calls(partial(load_policy(our_run(kind)), obs))
    import onnxruntime

    on_run(f"export RUN --out {kind}.onnx --overwrite", kind)
    session = onnxruntime.InferenceSession(f"{kind}.onnx")
    if side == "exported":
        return time_calls(partial(session.run, None, {"observation": obs[None]}))
    binding, share = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    binding.bind_ortvalue_input("observation", share(obs[None]))
    answers = session.run(None, {"observation": obs[None]})
    for name, answer in zip(("action", "valid"), answers, strict=True):
        binding.bind_ortvalue_output(name, share(answer))
    return time_calls(partial(session.run_with_iobinding, binding))


def load() -> float:
    """In a new process, until the first answer."""
    return python("-c", f"import lit_rl; lit_rl.load_policy({our_run('vector')!r})([1, 0, 0])")


FIRST_STEP = "import stable_baselines3 as sb3; sb3.TD3('MlpPolicy', 'Pendulum-v1').learn(1)"
GROUPS = {
    "answer": {
        "import lightning": partial(python, "-c", "import lightning"),
        "--help": partial(lit_rl, "--help"),
        "a mistyped key": partial(lit_rl, "fit --config naf_pendulum --model.lrr 1", code=1),
    },
    "start": {
        "SB3": partial(python, "-c", FIRST_STEP),
        "fit, one step": partial(lit_rl, "fit --config naf_pendulum --stop.steps 1"),
    },
    "load": {
        "SB3": partial(sb3_script, "model.predict(np.ones(3))"),
        "import torch": partial(python, "-c", "import torch"),
        "load_policy": load,
    },
    "inspect": {f"{rows:,} rows": partial(inspect, rows) for rows in (1000, 100_000, 1_000_000)},
    "report": {f"{runs} runs": partial(report, runs) for runs in (10, 100)},
}
for episodes in (10, 1000):
    GROUPS[f"evaluate-{episodes}"] = {
        "SB3": partial(sb3_script, SB3_EVALUATE, episodes),
        "lit_rl": partial(on_run, f"evaluate RUN --episodes {episodes}"),
    }
for records in (2000, 200_000):
    GROUPS[f"collect-{records}"] = {
        "SB3": partial(sb3_script, SB3_COLLECT, records),
        "lit_rl": partial(on_run, f"collect RUN --records {records} --out log.npz --overwrite"),
    }
for kind in CONFIGS:
    GROUPS[f"export-{kind}"] = {
        "SB3": partial(sb3_script, SB3_EXPORT, kind=kind),
        "lit_rl": partial(on_run, "export RUN --out policy.onnx --overwrite", kind),
    }
    GROUPS[f"act-{kind}"] = {
        side: partial(act, kind, side) for side in ("SB3", "lit_rl", "exported", "bound")
    }
for part in ("save", "resume"):
    for frames in (4000, 40_000):
        GROUPS[f"{part}-{frames}"] = {
            "SB3": partial(sb3_checkpoint, frames, part),
            "lit_rl": partial(our_checkpoint, frames, part),
        }
