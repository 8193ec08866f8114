import re
import shlex
import shutil
from pathlib import Path

import pytest

from lit_rl.workflows.config_files import dotted
from lit_rl.workflows.settings import Settings
from tests.driving import ROOT, finish, rows, start


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("model", ["WeightedDQN", "NAF"])
def test_every_key_is_documented(model):
    keys = {key.replace("init_args.", "") for key in dotted(Settings(["--model", model]).plain)}
    page = (ROOT / "docs/configuration.md").read_text()
    missing = {key for key in keys if f"`{key}`" not in page and not key.startswith("trainer.")}
    assert missing == {"model.class_path"}


def test_the_python_in_the_manual_runs():
    for code in blocks("configuration.md", "python"):
        exec(code.replace("20_000", "100").replace("max_steps=2000", "max_steps=20"), {})
    assert Path("cartpole.ckpt").exists()


def test_the_worked_example_runs_as_written_and_beats_its_operator():
    shutil.copytree(
        ROOT / "docs/example", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("tb_logs")
    )
    said = ""
    for line in "".join(blocks("example.md", "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        if program != "cd":
            python = ("-m", "lit_rl") if program == "lit-rl" else ()
            arguments += ["--pretrain.updates=2000"] * ("naf_offline" in arguments)  # to save time
            said += finish(start(shlex.join(arguments), python))[0]
    operator, policy = map(float, re.findall(r"earns (-\d+\.\d+) a step", said))
    low, high = map(float, re.search(r"the policy \S+ \((\S+) to (\S+)\)", said).groups())
    assert "Verdict: better than the operator" in said
    assert 0.4 * operator < policy
    assert low < policy < high
    assert said.count("scalds for 0.0%") == 1
    scores = [row["mean_return"] for row in rows(Path("tb_logs/online/version_0"), "evaluations")]
    assert min(scores) / 200 > 0.4 * operator
