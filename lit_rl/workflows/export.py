"""The `export` command: a policy as one ONNX file, with its scaling and limits inside."""

import json
import logging
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_rl.agents.policy import load_policy
from lit_rl.envs.observations import LARGEST_READING
from lit_rl.errors import UserError, require
from lit_rl.files import check_output, replacing


@dataclass
class Exported:
    out: str
    metadata: dict[str, Any]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        shape, dtype = self.metadata["observation_shape"], self.metadata["observation_dtype"]
        form = f"{dtype} [batch, {', '.join(map(str, shape))}]"
        return f"Wrote {self.out}. It takes `observation`, {form}, and gives `action` and `valid`."


class _Deployed(torch.nn.Module):
    """Gives actions as the environment takes them, and says which rows' readings were valid.

    A graph cannot raise an error. So a bad reading is taken as the middle of those seen in
    training, and the action is still one that may be sent.
    """

    usual: Tensor

    def __init__(self, agent: Any) -> None:
        super().__init__()
        self.agent = agent
        seen = torch.tensor([agent.history.get(key, 0.0) for key in ("seen_low", "seen_high")])
        self.register_buffer("usual", seen.mean(0).nan_to_num(0, 0, 0))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        interface = self.agent.interface
        if obs.is_floating_point():
            sound = obs.abs() <= LARGEST_READING
            valid, obs = sound.flatten(1).all(1), obs.where(sound, self.usual)
        else:
            valid = torch.ones(obs.shape[0], dtype=torch.bool)
        action = self.agent(obs).reshape(-1, *interface.action_shape)
        return (action.round().long() if interface.whole_actions else action), valid


def export(run: str, out: str, overwrite: bool = False, allow: Sequence[str] = ()) -> Exported:
    path = Path(out)
    require(path.suffix.lower() == ".onnx", "--out", out, "an .onnx file")
    check_output(path, overwrite, [run])
    if not find_spec("onnxscript"):
        raise UserError('Exporting needs the onnx extra. In the checkout: pip install ".[onnx]"')
    policy = load_policy(run, allow)
    interface, history = policy.interface, policy.agent.history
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
    }
    dtype = getattr(torch, interface.observation_dtype)
    example = torch.zeros(2, *interface.observation_shape, dtype=dtype)  # 1 would fix the batch
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Deployed(policy.agent).eval(),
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
    check_output(path, overwrite, [run])  # again, since exporting takes seconds
    with replacing(path) as partial:
        program.save(partial, external_data=False)
    return Exported(out, metadata)
