"""The `export` command: a policy as one ONNX file, with its scaling and limits inside."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lit_rl.errors import UserError, require
from lit_rl.files import check_output, replacing
from lit_rl.policy.exporting import to_onnx
from lit_rl.policy.loading import load_policy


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


def export(run: str, out: str, overwrite: bool = False, allow: Sequence[str] = ()) -> Exported:
    path = Path(out)
    require(path.suffix.lower() == ".onnx", "--out", out, "an .onnx file")
    check_output(path, overwrite, [run])
    if not find_spec("onnxscript"):
        raise UserError('Exporting needs the onnx extra. In the checkout: pip install ".[onnx]"')
    program, metadata = to_onnx(load_policy(run, allow))
    check_output(path, overwrite, [run])  # again, since exporting takes seconds
    with replacing(path) as partial:
        program.save(partial, external_data=False)
    return Exported(out, metadata)
