"""A policy as one ONNX graph, with its scaling and limits inside."""

import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor

from lit_rl.envs.observations import LARGEST_READING
from lit_rl.policy.loading import Policy


class _Deployed(torch.nn.Module):
    """Gives actions as the environment takes them, and says which rows' readings were valid.

    A graph cannot raise an error. So a bad reading is taken as the middle of those seen in
    training, and the action is still one that may be sent.
    """

    usual: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network, self.interface = policy.network, policy.interface
        seen = torch.tensor([policy.history.get(key, 0.0) for key in ("seen_low", "seen_high")])
        self.register_buffer("usual", seen.mean(0).nan_to_num(0, 0, 0))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        interface = self.interface
        if obs.is_floating_point():
            sound = obs.abs() <= LARGEST_READING
            valid, obs = sound.flatten(1).all(1), obs.where(sound, self.usual)
        else:
            valid = torch.ones(obs.shape[0], dtype=torch.bool)
        action = self.network(obs)
        if action.shape[1:] != interface.action_shape:  # each node costs about a microsecond
            action = action.reshape(-1, *interface.action_shape)
        return (action.round().long() if interface.whole_actions else action), valid


def to_onnx(policy: Policy) -> tuple[Any, dict[str, Any]]:
    """The program, to `save`, and the metadata that it holds."""
    interface, history = policy.interface, policy.history
    metadata = {
        "lit_rl_format": 2,
        "observation_names": policy.observation_names,
        "observation_shape": interface.observation_shape,
        "observation_dtype": interface.observation_dtype,
        "observation_low": history.get("seen_low"),
        "observation_high": history.get("seen_high"),
        "action_names": policy.action_names,
        "action_low": interface.action_low or None,
        "action_high": interface.action_high or None,
        "actions": interface.choices or None,
        "wrappers": policy.env.wrappers or None,
    }
    dtype = getattr(torch, interface.observation_dtype)
    example = torch.zeros(2, *interface.observation_shape, dtype=dtype)  # 1 would fix the batch
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Deployed(policy).eval(),
            (example,),
            input_names=["observation"],
            output_names=["action", "valid"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        {k: json.dumps(v) for k, v in metadata.items() if v is not None}
    )
    return program, metadata
