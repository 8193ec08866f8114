import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from lit_rl.workflows.config_files import dotted
from lit_rl.workflows.settings import Settings
from tests.driving import ROOT, finish, free_port, rows, start
from tests.forking import Forked


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        # To save time.
        arguments += ["--pretrain.updates=1500"] * ("naf_offline" in arguments)
        arguments += ["--stop.episodes=20"] * ("--stop.episodes" in arguments)
        if program != "cd":
            yield (
                shlex.join(arguments),
                Forked if program == "lit-rl" else partial(start, python=()),
            )


@pytest.mark.parametrize("model", ["WeightedDQN", "TD3"])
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
    said = "".join(finish(run(command))[0] for command, run in commands("example.md"))
    operator, policy = map(float, re.findall(r"earns (-\d+\.\d+) a step", said))
    low, high = map(float, re.search(r"the policy \S+ \((\S+) to (\S+)\)", said).groups())
    assert "Verdict: better than the operator" in said
    assert 0.4 * operator < policy
    assert low < policy < high
    assert said.count("scalds for 0.0%") == 1
    scores = [row["mean_return"] for row in rows(Path("tb_logs/online/version_0"), "evaluations")]
    assert min(scores) / 200 > 0.4 * operator
    operate_the_tank()


def operate_the_tank():
    (serve, _), *others = commands("machine.md")
    ports = {"4840": str(free_port()), "5020": str(free_port())}
    for spec in Path().glob("tank_*.yaml"):
        spec.write_text(re.sub("4840|5020", lambda found: ports[found[0]], spec.read_text()))
    server = start(f"{serve} --ports {' '.join(ports.values())}", ())
    try:
        assert "The tank is on" in server.stdout.readline(), server.stderr.read()
        for command, run in others:
            finish(run(command))
    finally:
        server.kill()
        server.communicate()
    assert len(pl.read_csv("tb_logs/learning/version_0/record.csv")) == 60
    assert pl.read_csv("shadow.csv")["in charge"].str.starts_with("operator").all()
    for name in ("control.csv", "modbus.csv"):
        record = pl.read_csv(name)
        ours = record.filter(pl.col("in charge") == "policy")
        assert len(record) == 100
        assert (ours["Valve"] - ours["policy's Valve"]).abs().median() < 0.01
