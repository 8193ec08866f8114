"""The peers' side of `training.py`. Each is imported only by the process that times it."""

from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from tasks import random_log

SB3, SBX = "stable_baselines3", "sbx"  # the second has the first's interface, and runs on JAX
WARM_UP = 200  # steps before the first update
EPSILON = 0.01
REPLAY = 100_000
TARGET_SYNC = 1000
FUSED = {"optimizer_kwargs": {"fused": True}}  # faster than SB3's default Adam


def _use_threads(count: int) -> None:
    import torch

    torch.set_num_threads(count)


def _time_sb3(model: Any, work: Any) -> float:
    clock = work.clock()
    model.learn(10**9, lambda *_: clock.goes_on(model.num_timesteps))
    return clock.each


def _policy_settings(library: str, hidden: list[int]) -> dict:
    return {"net_arch": hidden} | (FUSED if library == SB3 else {})


def make_sb3_dqn(env_id: str, envs: int, library: str = SB3, **settings: Any) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    kind, settings = import_module(library).DQN, {"device": "cpu"} | settings
    if not env_id.startswith("ALE/"):
        return kind("MlpPolicy", make_vec_env(env_id, envs), **settings)
    plain = {"frameskip": 1, "repeat_action_probability": 0.0}
    env = VecFrameStack(make_atari_env(f"ale_py:{env_id}", envs, env_kwargs=plain), 4)
    return kind("CnnPolicy", env, **settings)


def sb3_dqn(work: Any, threads: int = 1, library: str = SB3) -> float:
    _use_threads(threads)
    # SB3's Nature CNN has its 512 units already.
    hidden = [] if work.env.startswith("ALE/") and library == SB3 else work.hidden
    model = make_sb3_dqn(
        work.env,
        work.steps_per_update,
        library,
        device=work.device,
        train_freq=1,
        batch_size=work.batch,
        buffer_size=REPLAY,
        learning_starts=WARM_UP,
        target_update_interval=TARGET_SYNC,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs=_policy_settings(library, hidden),
    )
    return _time_sb3(model, work)


def make_sb3_td3(env_id: str, hidden: list[int], library: str = SB3, **settings: Any) -> Any:
    from stable_baselines3.common.noise import NormalActionNoise

    env = gym.make(env_id)
    noise = NormalActionNoise(*np.full((2, *env.action_space.shape), [[0], [0.1]]))
    settings = {"device": "cpu", "policy_kwargs": _policy_settings(library, hidden)} | settings
    return import_module(library).TD3("MlpPolicy", env, action_noise=noise, **settings)


def sb3_td3(work: Any, library: str = SB3) -> float:
    _use_threads(1)
    settings = {"device": work.device, "batch_size": work.batch, "learning_starts": WARM_UP}
    return _time_sb3(make_sb3_td3(work.env, work.hidden, library, **settings), work)


def _time_torchrl(work: Any, env: Any, policy: Any, update: Any) -> float:
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    replay = ReplayBuffer(storage=LazyTensorStorage(REPLAY), batch_size=work.batch)
    clock, steps = work.clock(), 0
    for frames in Collector(env, policy, frames_per_batch=work.steps_per_update):
        replay.extend(frames.reshape(-1))
        steps += frames.numel()
        if steps > WARM_UP:
            update(replay.sample(), steps)
        if not clock.goes_on(steps):
            break
    return clock.each


def _descend(optimizer: Any, loss: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def torchrl_dqn(work: Any, threads: int = 1) -> float:
    import torch
    from tensordict.nn import TensorDictSequential
    from torch import nn
    from torchrl.envs import GymWrapper
    from torchrl.modules import MLP, ConvNet, EGreedyModule, QValueActor
    from torchrl.objectives import DQNLoss, HardUpdate

    class Pixels(nn.Module):
        def forward(self, frames: torch.Tensor) -> torch.Tensor:
            return frames / 255

    _use_threads(threads)
    if work.env.startswith("ALE/"):
        game = gym.make(f"ale_py:{work.env}", frameskip=1, repeat_action_probability=0.0)
        game = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4)
        nature = {"num_cells": [32, 64, 64], "kernel_sizes": [8, 4, 3], "strides": [4, 2, 1]}
        trunk, features = [Pixels(), ConvNet(4, activation_class=nn.ReLU, **nature)], 3136
    else:
        game, trunk = gym.make(work.env), []
        features = game.observation_space.shape[0]
    env = GymWrapper(game, categorical_action_encoding=True)
    head = MLP(features, int(game.action_space.n), num_cells=work.hidden, activation_class=nn.ReLU)
    actor = QValueActor(nn.Sequential(*trunk, head), spec=env.action_spec)
    loss = DQNLoss(actor, loss_function="smooth_l1", action_space="categorical")
    target = HardUpdate(loss, value_network_update_interval=TARGET_SYNC // work.steps_per_update)
    optimizer = torch.optim.Adam(loss.parameters(), 1e-4, fused=True)

    def update(batch: Any, steps: int) -> None:
        _descend(optimizer, loss(batch)["loss"])
        target.step()

    explorer = TensorDictSequential(actor, EGreedyModule(env.action_spec, EPSILON, EPSILON))
    return _time_torchrl(work, env, explorer, update)


def torchrl_td3(work: Any) -> float:
    import torch
    from tensordict.nn import TensorDictModule, TensorDictSequential
    from torchrl.envs import GymWrapper
    from torchrl.modules import MLP, AdditiveGaussianModule, ValueOperator
    from torchrl.objectives import SoftUpdate, TD3Loss

    _use_threads(1)
    env = GymWrapper(gym.make(work.env))
    readings, actions = env.observation_spec["observation"].shape[0], env.action_spec.shape[0]
    layers = {"num_cells": work.hidden, "activation_class": torch.nn.ReLU}
    network = torch.nn.Sequential(MLP(readings, actions, **layers), torch.nn.Tanh())
    actor = TensorDictModule(network, ["observation"], ["action"])
    critic = ValueOperator(MLP(readings + actions, 1, **layers), ["observation", "action"])
    loss = TD3Loss(actor, critic, action_spec=env.action_spec)
    target = SoftUpdate(loss, tau=0.005)
    for_actor, for_critic = (
        torch.optim.Adam(weights.values(True, True), fused=True)
        for weights in (loss.actor_network_params, loss.qvalue_network_params)
    )

    def update(batch: Any, steps: int) -> None:
        _descend(for_critic, loss.value_loss(batch)[0])
        if steps % 2:
            _descend(for_actor, loss.actor_loss(batch)[0])
            target.step()

    explorer = TensorDictSequential(actor, AdditiveGaussianModule(env.action_spec, 0.1, 0.1))
    return _time_torchrl(work, env, explorer, update)


def d3rlpy_td3_bc(work: Any, actions: int) -> float:
    import d3rlpy

    _use_threads(1)
    network = d3rlpy.models.VectorEncoderFactory(work.hidden)
    model = d3rlpy.algos.TD3PlusBCConfig(
        batch_size=work.batch, actor_encoder_factory=network, critic_encoder_factory=network
    ).create()
    data, clock = d3rlpy.dataset.MDPDataset(**random_log(actions)), work.clock()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in model.fitter(data, 10**9, 100, **quiet):
        if not clock.goes_on(model.grad_step):
            break
    return clock.each
