"""Seconds for whole runs, and for a step or an offline update once training is under way."""

import json
import os
import shutil
import tempfile
from functools import partial
from typing import NamedTuple

import numpy as np
import peers
from clock import Clock, WholeRun
from tasks import random_log


class Work(NamedTuple):
    """What every library is asked to do. Each update is on float32, with Adam."""

    env: str
    hidden: list[int]
    batch: int
    steps_per_update: int = 1  # and as many environments
    seconds: float = 3.0
    device: str = "cpu"
    steps: int = 0  # of a whole run, which is then timed instead

    def clock(self) -> Clock | WholeRun:
        return WholeRun(self.steps) if self.steps else Clock(settling=400, seconds=self.seconds)


def ours(work: Work, options: str, counter: str = "steps") -> float:
    from lit_rl.callbacks.base import BurstCallback
    from lit_rl.workflows.fit import fit

    clock = work.clock()
    if work.steps:  # as on a machine that has never compiled
        for cache in ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[cache] = tempfile.mkdtemp(dir=os.getcwd())
        options += f" --stop.steps {work.steps}"
    elif COMPILED not in options:  # or the few seconds timed would hold the start of compiling
        options += " --model.compile false"

    class Timer(BurstCallback):
        def after_burst(self, agent, burst) -> None:
            agent.trainer.should_stop = not clock.goes_on(getattr(agent, counter))

    globals()["Timer"], Timer.__qualname__ = Timer, "Timer"
    fit(
        [
            *options.split(),
            f"--model.hidden={json.dumps(work.hidden)}",
            f"--trainer.accelerator={work.device}",
            f"--model.batch_size={work.batch}",
            f"--model.learning_starts={peers.WARM_UP}",
            f"--trainer.callbacks+={__name__}.Timer",
        ]
    )
    return clock.each


def online(work: Work, options: str) -> float:
    env = f"--env.id {work.env} --env.num_envs {work.steps_per_update}"
    return ours(work, f"{options} {env} --model.updates_per_step {1 / work.steps_per_update}")


def dqn(work: Work, options: str = "", model: str = "DQN") -> float:
    greedy = f"--model.epsilon_steps 0 --model.epsilon_end {peers.EPSILON}"
    sticky = "--env.kwargs.repeat_action_probability 0" * work.env.startswith("ALE/")
    return online(work, f"--model {model} {greedy} {sticky} {options}")


def offline(work: Work, actions: int, phase: str, options: str = "") -> float:
    np.savez("log.npz", **random_log(actions))
    phases = f'--pretrain.phases=[{{"class_path":"{phase}"}}] --pretrain.updates 1000000'
    return ours(work, f"--model NAF --pretrain.log log.npz {phases} {options}", "updates")


COMPILED = "--model.compile true"  # as a long run soon is by itself
TD3 = "--model TD3 --model.layer_norm false"  # the peers' network


def vector_cases(work: Work) -> dict:
    return {
        "SB3 DQN": partial(peers.sb3_dqn, work),
        "SB3 DQN, two threads": partial(peers.sb3_dqn, work, threads=2),
        "SBX DQN": partial(peers.sb3_dqn, work, library=peers.SBX),
        "TorchRL DQN": partial(peers.torchrl_dqn, work),
        "DQN": partial(dqn, work),
        "WeightedDQN": partial(dqn, work, model="WeightedDQN"),
        "DQN, compiled": partial(dqn, work, COMPILED),
    }


def wide_cases(work: Work) -> dict:
    """By default it takes several threads."""
    return vector_cases(work) | {
        "DQN, one thread": partial(dqn, work, "--threads 1"),
        "DQN, one thread, compiled": partial(dqn, work, f"--threads 1 {COMPILED}"),
    }


def atari_cases(game: str) -> dict:
    work = Work(f"ALE/{game}-v5", [512], 32, 4, seconds=5)
    return {
        "SB3 DQN": partial(peers.sb3_dqn, work, threads=2),
        "SBX DQN": partial(peers.sb3_dqn, work, library=peers.SBX),
        "TorchRL DQN": partial(peers.torchrl_dqn, work, threads=2),
        "DQN": partial(dqn, work),
        "WeightedDQN": partial(dqn, work, model="WeightedDQN"),
    }


def online_cases(env: str) -> dict:
    work = Work(env, [64, 64], 128)
    return {
        "SB3 TD3": partial(peers.sb3_td3, work),
        "SBX TD3": partial(peers.sb3_td3, work, peers.SBX),
        "TD3": partial(online, work, TD3),
        "TD3, compiled": partial(online, work, f"{TD3} {COMPILED}"),
        "TorchRL TD3": partial(peers.torchrl_td3, work),
        "NAF": partial(online, work, "--model NAF"),
        "NAF, compiled": partial(online, work, f"--model NAF {COMPILED}"),
    }


def offline_cases(actions: int) -> dict:
    work = Work("", [64, 64], 128)
    return {
        "d3rlpy TD3+BC": partial(peers.d3rlpy_td3_bc, work, actions),
        "Q-learning": partial(offline, work, actions, "OfflineQ"),
        "Q-learning, compiled": partial(offline, work, actions, "OfflineQ", COMPILED),
        "method E": partial(offline, work, actions, "Improve"),
        "method E, compiled": partial(offline, work, actions, "Improve", COMPILED),
    }


def whole_cases(work: Work) -> dict:
    peer, own = peers.sb3_dqn, dqn
    if work.env != "CartPole-v1":
        peer, own = peers.sb3_td3, partial(online, options=TD3)
    return {
        "SB3": partial(peer, work),
        "SBX": partial(peer, work, library=peers.SBX),
        "lit_rl": partial(own, work),
    }


def gpu_cases(work: Work) -> dict:
    """On readings both libraries are also timed on a core, which may be quicker."""
    gpu = work._replace(device="cuda")
    if work.env.startswith("ALE/"):
        return {
            "SB3 DQN": partial(peers.sb3_dqn, gpu),
            "DQN": partial(dqn, gpu),
            "WeightedDQN": partial(dqn, gpu, model="WeightedDQN"),
        }
    sides = {"SB3 DQN": peers.sb3_dqn, "DQN": dqn}
    if work.env != "CartPole-v1":
        sides = {"SB3 TD3": peers.sb3_td3, "NAF": partial(online, options="--model NAF")}
    return {
        f"{name}, {own.device}": partial(side, own)
        for name, side in sides.items()
        for own in (gpu, work)
    }


GROUPS = {
    "cartpole-small": vector_cases(Work("CartPole-v1", [64, 64], 32, 4)),
    "cartpole-large": wide_cases(Work("CartPole-v1", [256, 256], 256, 4)),
    "atari-pong": atari_cases("Pong"),
    "atari-seaquest": atari_cases("Seaquest"),
    "online-1": online_cases("Pendulum-v1"),
    "online-20": online_cases("tasks:Levers20-v0"),
    "offline-1": offline_cases(1),
    "offline-20": offline_cases(20),
    "whole-dqn-short": whole_cases(Work("CartPole-v1", [64, 64], 32, 4, steps=20_000)),
    "whole-dqn-long": whole_cases(Work("CartPole-v1", [64, 64], 32, 4, steps=300_000)),
    "whole-td3-short": whole_cases(Work("Pendulum-v1", [64, 64], 128, steps=5000)),
    "whole-td3-long": whole_cases(Work("Pendulum-v1", [64, 64], 128, steps=60_000)),
}
if shutil.which("nvidia-smi"):  # asking torch would import it before the commands that are timed
    GROUPS |= {
        "gpu-pong-32": gpu_cases(Work("ALE/Pong-v5", [512], 32, 4)),
        "gpu-pong-256": gpu_cases(Work("ALE/Pong-v5", [512], 256, 16)),
        "gpu-cartpole-small": gpu_cases(Work("CartPole-v1", [64, 64], 32, 4)),
        "gpu-cartpole-large": gpu_cases(Work("CartPole-v1", [256, 256], 256, 4)),
        "gpu-online-20": gpu_cases(Work("tasks:Levers20-v0", [256, 256], 256)),
    }
