"""The `export` command: a policy as one ONNX file, with its scaling and limits inside."""

import json
import logging
import warnings
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from lit_rl.agents.policy import load_policy
from lit_rl.errors import UserError, require
from lit_rl.files import replacing


@dataclass
class Exported:
    out: str
    metadata: dict[str, Any]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        shape, dtype = self.metadata["observation_shape"], self.metadata["observation_dtype"]
        form = f"{dtype} [batch, {', '.join(map(str, shape))}]"
        return f"Wrote {self.out}. It takes `observation`, {form}, and gives `action`."


class _Shaped(torch.nn.Module):
    """Gives actions in the shape that the environment takes."""

    def __init__(self, agent: Any) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.agent(obs).reshape(-1, *self.agent.interface.action_shape)


def export(run: str, out: str) -> Exported:
    path = Path(out)
    require(path.suffix.lower() == ".onnx", "--out", out, "an .onnx file")
    require(path.parent.is_dir(), "--out", out, "in a folder that exists")
    if not find_spec("onnxscript"):
        raise UserError('Exporting needs the onnx extra. In the checkout: pip install ".[onnx]"')
    policy = load_policy(run)
    interface, history = policy.interface, policy.agent.history
    metadata = {
        "lit_rl_format": 1,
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
            _Shaped(policy.agent).eval(),
            (example,),
            input_names=["observation"],
            output_names=["action"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        {k: json.dumps(v) for k, v in metadata.items() if v is not None}
    )
    with replacing(path) as partial:
        program.save(partial, external_data=False)
    return Exported(out, metadata)
