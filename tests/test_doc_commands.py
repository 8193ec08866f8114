"""The manual's commands, as written but cut short. test_docs.py runs the worked example whole."""

import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from lit_rl.cli import main
from tests.driving import MACHINE, ROOT, finish, fit, free_port, saved, start
from tests.oven import play, sloppy, write_spec
from tests.test_docs import blocks

BRIEF = "--stop.steps 40 --evaluation.episodes 1 --trainer.enable_progress_bar false"
BRIEF_LOG = "--pretrain.updates 15 --pretrain.records 80"
ELSEWHERE = {"example.md", "machine.md"}
NOT_OURS = ("pip ", "pytest ", "./run test", "python benchmarks/")


def lines(page):
    found = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in found if not line.startswith(NOT_OURS)]


def run(line, **names):
    for name, value in names.items():
        line = line.replace(name, str(value))
    program, *arguments = shlex.split(line, comments=True)
    assert program in ("lit-rl", "./run")
    if arguments[0] == "fit" and "tb_logs/operator" in arguments:  # its episodes must be good
        arguments += ["--evaluation.episodes=5"]
    elif arguments[0] == "fit":
        arguments += BRIEF.split() + BRIEF_LOG.split() * ("--pretrain.log" in arguments)
        arguments += ["--stop.steps=0"] * ("naf_offline" in arguments)
    assert main(arguments) == 0


def test_every_page_with_commands_has_a_test():
    pages = {path.name for path in (ROOT / "docs").rglob("*.md") if "```sh" in path.read_text()}
    tested = {f"{name.removeprefix('test_')}.md" for name in globals()}
    assert {page for page in pages - ELSEWHERE - tested if lines(page)} == set()


def test_readme():
    for line in lines("../README.md"):
        run(line)
    exec(*blocks("../README.md", "python"), found := {})
    assert -2 <= found["action"][0] <= 2


def test_environments():
    pytest.importorskip("gym_electric_motor")  # .ci/run brings it
    for line in lines("environments.md"):
        run(line)


def test_td3():
    for line in lines("td3.md"):
        run(line)


def test_forecast():
    write_spec(".", play(sloppy(), range(2))).rename("plant.yaml")
    for line in lines("forecast.md"):
        run(line)
    assert Path("tb_logs/naf_offline/version_0/forecast.html").exists()


def test_logs():
    Path("roasts.yaml").write_text(blocks("logs.md", "yaml")[0])
    Path("roasts").mkdir()
    values = np.random.default_rng(0).uniform(0, 100, (90, 4))
    table = pl.DataFrame(values, ["bean_temp", "air_temp", "heater", "fan"])
    table.with_columns(seconds=2 * pl.row_index(), roast=1).write_csv("roasts/first.csv")
    for line in lines("logs.md"):
        run(line)
    exec(*blocks("logs.md", "python"), found := {})
    assert len(found["log"]) == 90 - 2 - 1  # two rows are only history, and one a next state


def test_naf(half_log):
    for line in lines("naf.md"):
        run(line.replace("my_module:MyPlant", "tests.toys:Machine"), LOG=half_log)


def test_gpu():
    for line in lines("gpu.md"):
        run(line, RUN=fit(f"{MACHINE} --stop.steps 10"))


def test_runs():
    *resuming, on_a_node = lines("runs.md")
    folder = fit(f"{MACHINE} --stop.steps 10")
    for line in resuming:
        run(line, RUN=folder)
    assert saved(folder)["steps"] == 40
    command = on_a_node.replace("HOST", f"127.0.0.1 --master_port {free_port()}") + f" {BRIEF}"
    command, launcher = command.removeprefix("torchrun"), ("-m", "torch.distributed.run")
    nodes = [start(command.replace("--node_rank 0", f"--node_rank {n}"), launcher) for n in (0, 1)]
    for node in nodes:
        finish(node)
    assert saved(Path("tb_logs/dqn_weighted_cartpole/version_0"))["training"]["ranks"] == 2


def test_studies():
    shorter = (ROOT / "configs/studies/tutorial.yaml").read_text()
    for pair in (
        ("6000", "1"),
        ("10000, min_return: -300", "400"),
        (": 20", ": 1"),
        ("1500", "5"),
        ("seeds: 4", "seeds: 1"),
    ):
        shorter = shorter.replace(*pair)
    Path("tutorial").write_text(shorter)
    for line in lines("studies.md"):
        run(line)
    assert Path("tb_logs/studies/tutorial/report.html").exists()
