"""Our speed beside the peers' on the same work. Each case runs in a fresh process, in turn.

python benchmarks/versus.py [GROUP ...] [--repeats 3] [--d3rlpy-python PATH]

Needs stable-baselines3 and opencv-python-headless. d3rlpy pins an older Gymnasium, so give it an
environment of its own. Rates leave out start-up and the first updates, for everyone.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

SETTLING = 400  # steps or updates before the clock starts
PONG_STEPS, SMALL_STEPS = 2400, 4000


def ours(command: str, count: int, counter: str = "steps") -> float:
    from lit_rl.callbacks.base import BurstCallback
    from lit_rl.workflows.fit import fit

    marks = []

    class Clock(BurstCallback):
        def after_burst(self, agent, burst):
            if getattr(agent, counter) >= SETTLING:
                marks.append((getattr(agent, counter), time.perf_counter()))

    globals()["Clock"], Clock.__qualname__ = Clock, "Clock"
    length = "stop.steps" if counter == "steps" else "pretrain.updates"
    extra = f"--{length} {SETTLING + count} --evaluation.every 0 --model.learning_starts 200"
    fit(f"{command} {extra} --trainer.callbacks+=__main__.Clock".split())
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def our_pong(config: str, threads: int) -> float:
    """With the peer's target sync and ε, so that the network is asked at nearly every step."""
    same = "--model.target_sync 1000 --model.epsilon_steps 0 --model.epsilon_end 0.01"
    return ours(f"--config {config} {same} --threads {threads}", PONG_STEPS)


def our_offline(method: str, actions: int) -> float:
    np.savez("log.npz", **random_log(actions))
    phase = f'--pretrain.phases=[{{"class_path":"{method}"}}]'
    return ours(f"--config naf_offline --pretrain.log log.npz {phase}", SMALL_STEPS, "updates")


def random_log(actions: int, rows: int = 30_000) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "observations": rng.normal(size=(rows, 3 * actions)).astype(np.float32),
        "actions": rng.uniform(-1, 1, (rows, actions)).astype(np.float32),
        "rewards": rng.normal(size=rows).astype(np.float32),
        "terminals": np.zeros(rows),
        "timeouts": (np.arange(rows) % 200 == 199).astype(float),
    }


def sb3(model, count: int, threads: int = 1) -> float:
    import torch

    torch.set_num_threads(threads)
    model.learn(SETTLING)
    start = time.perf_counter()
    model.learn(count, reset_num_timesteps=False)
    return count / (time.perf_counter() - start)


def sb3_dqn(policy: str, env, **settings):
    from stable_baselines3 import DQN

    same = {"exploration_fraction": 1e-9, "exploration_final_eps": 0.01, "learning_starts": 200}
    return DQN(
        policy,
        env,
        buffer_size=100_000,
        target_update_interval=1000,
        device="cpu",
        **same,
        **settings,
    )


def sb3_pong(threads: int, envs: int = 1) -> float:
    import ale_py  # noqa: F401  (registers the games)
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", envs), 4)
    return sb3(sb3_dqn("CnnPolicy", env, batch_size=32, train_freq=4 // envs), PONG_STEPS, threads)


def sb3_cartpole() -> float:
    from stable_baselines3.common.env_util import make_vec_env

    env, network = make_vec_env("CartPole-v1", 4), {"net_arch": [128, 128]}
    model = sb3_dqn("MlpPolicy", env, batch_size=64, train_freq=1, policy_kwargs=network)
    return sb3(model, 4 * SMALL_STEPS)


def sb3_td3() -> float:
    from stable_baselines3 import TD3
    from stable_baselines3.common.noise import NormalActionNoise

    noise, network = NormalActionNoise(np.zeros(1), np.full(1, 0.1)), {"net_arch": [64, 64]}
    model = TD3(
        "MlpPolicy",
        "Pendulum-v1",
        batch_size=128,
        action_noise=noise,
        policy_kwargs=network,
        device="cpu",
    )
    return sb3(model, SMALL_STEPS)


def d3rlpy_td3_bc(actions: int) -> float:
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    network = d3rlpy.models.VectorEncoderFactory([64, 64])
    model = d3rlpy.algos.TD3PlusBCConfig(
        batch_size=128, actor_encoder_factory=network, critic_encoder_factory=network
    ).create()
    data = d3rlpy.dataset.MDPDataset(**random_log(actions))
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    model.fit(data, SETTLING, SETTLING, **quiet)
    start = time.perf_counter()
    model.fit(data, SMALL_STEPS // 2, SMALL_STEPS // 2, **quiet)
    return SMALL_STEPS // 2 / (time.perf_counter() - start)


PLAIN_DQN = "--model DQN --env.id CartPole-v1 --env.num_envs 4 --model.updates_per_step 0.25"
GROUPS = {
    "pong": {
        "peer: SB3 DQN, 1 thread": lambda: sb3_pong(1),
        "peer: SB3 DQN, 2 threads": lambda: sb3_pong(2),
        "peer: SB3 DQN, 2 threads, 4 games": lambda: sb3_pong(2, envs=4),
        "DQN, 1 thread": lambda: our_pong("dqn_pong", 1),
        "DQN, 2 threads": lambda: our_pong("dqn_pong", 2),
        "WeightedDQN, 2 threads": lambda: our_pong("dqn_weighted_pong", 2),
    },
    "cartpole": {
        "peer: SB3 DQN": sb3_cartpole,
        "DQN": lambda: ours(f"{PLAIN_DQN} --model.epsilon_steps 0", 4 * SMALL_STEPS),
    },
    "online": {
        "peer: SB3 TD3": sb3_td3,
        "NAF": lambda: ours("--config naf_pendulum", SMALL_STEPS),
        "NAF without LayerNorm": lambda: ours(
            "--config naf_pendulum --model.layer_norm false", SMALL_STEPS
        ),
    },
    **{
        f"offline{actions}": {
            "peer: d3rlpy TD3+BC": partial(d3rlpy_td3_bc, actions),
            "NAF, Q-learning": partial(our_offline, "OfflineQ", actions),
            "NAF, method E": partial(our_offline, "Improve", actions),
        }
        for actions in (1, 20)
    },
}


def measure(python: str, group: str, case: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, str(Path(__file__).resolve()), group, "--case", case]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{group}, {case}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--d3rlpy-python", default=sys.executable)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(GROUPS[options.groups[0]][options.case]())
        return
    for group in options.groups:
        rates = {case: [] for case in GROUPS[group]}
        for _ in range(options.repeats):
            for case, found in rates.items():
                python = options.d3rlpy_python if "d3rlpy" in case else sys.executable
                found.append(measure(python, group, case))
        peer = max(statistics.median(found) for case, found in rates.items() if "peer" in case)
        for case, found in rates.items():
            rate, spread = statistics.median(found), f"({min(found):.0f} to {max(found):.0f})"
            print(f"{group:10} {case:34} {rate:6.0f}/s {spread:16} {rate / peer:.2f}×", flush=True)


if __name__ == "__main__":
    main()
