"""No command replaces what it did not make, unless asked, and none replaces what it reads."""

import shlex
import shutil
from pathlib import Path

import pytest

from lit_rl.cli import main
from tests.driving import MACHINE, contents, fit, moved, refusal, rows, saved

SHORT = "--model DQN --env.id CartPole-v1 --model.learning_starts 50 --evaluation.episodes 2"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(f"{SHORT} --stop.steps 60 --folder {tmp_path_factory.mktemp('run')}")


@pytest.fixture(scope="module")
def cloned(tmp_path_factory, half_log):
    folder = tmp_path_factory.mktemp("cloned")
    return fit(
        f"{MACHINE} --pretrain.log {half_log} --pretrain.updates 1 --stop.steps 0 "
        f"--folder {folder} --pretrain.method E"
    )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("collect {run} --records 5 --out mine.csv", "mine.csv"),
        ("export {run} --out mine.onnx", "mine.onnx"),
        ("evaluate {run} --episodes 1 --video mine.gif", "mine.gif"),
        ("evaluate {cloned} --log {log} --plot mine.png", "mine.png"),
        ("report .", "results.csv"),
        ("report .", "report.html"),
    ],
)
def test_a_file_is_replaced_only_when_asked(command, name, run, cloned, half_log, capsys):
    shutil.copytree(run, "run")
    command = command.format(run=run, cloned=cloned, log=half_log)
    Path(name).write_text("a year of work")
    assert f"{name} exists already" in refusal(capsys, command)
    assert Path(name).read_text() == "a year of work"
    assert main([*shlex.split(command), "--overwrite"]) == 0
    assert Path(name).read_bytes() != b"a year of work"


@pytest.mark.parametrize("name", ["study.json", "report.html", "results.csv"])
def test_a_study_spares_the_files_in_its_folder(name, capsys):
    Path("s.yaml").write_text("{base: dqn_weighted_cartpole, set: {stop.steps: 4}, seeds: 1}")
    Path(name).write_text("mine")
    assert f"{name} exists already" in refusal(capsys, "study --config s.yaml --out .")
    assert Path(name).read_text() == "mine"


def test_a_report_is_made_again_without_asking(run):
    shutil.copytree(run, "run")
    assert main(["report", "."]) == main(["report", "."]) == 0


@pytest.mark.parametrize("plot", ["log.csv", "link.png"])
def test_an_input_is_never_replaced(plot, cloned, half_log, capsys):
    shutil.copy(half_log, "log.csv")
    Path("link.png").symlink_to("log.csv")
    command = f"evaluate {cloned} --log log.csv --plot {plot}"
    assert "this command reads it" in refusal(capsys, command)
    assert "this command reads it" in refusal(capsys, f"{command} --overwrite")
    assert Path("log.csv").read_bytes() == half_log.read_bytes()


def test_the_verdicts_own_picture_gives_way_to_the_users(cloned, half_log):
    shutil.copytree(cloned, "run")
    Path("run/verdict.png").write_text("mine")
    for _ in range(2):
        assert main(["evaluate", "run", "--log", str(half_log)]) == 0
    assert Path("run/verdict.png").read_text() == "mine"
    assert sorted(p.name for p in Path("run").glob("*.png")) == ["verdict-2.png", "verdict.png"]


@pytest.mark.parametrize("name", ["config.yaml", "checkpoints/frank_model.state", None])
def test_a_folder_that_holds_anything_is_refused(name, run, capsys):
    if name:
        Path("d", name).parent.mkdir(parents=True)
        Path("d", name).write_text("mine")
    else:
        shutil.copytree(run, "d")
        Path("d/checkpoints/last.ckpt").unlink()
    before = contents("d")
    assert "Give --folder a new or an empty" in refusal(
        capsys, f"fit {SHORT} --stop.steps 1 --folder d"
    )
    assert contents("d") == before


def test_a_resumed_run_deletes_no_file_of_the_users(run):
    shutil.copytree(run, "d")
    Path("d/checkpoints/frank_model.state").write_text("mine")
    fit("--ckpt_path d --stop.steps 70")
    assert Path("d/checkpoints/frank_model.state").read_text() == "mine"


@pytest.mark.parametrize(
    ("checkpoint", "folder"), [("older", "--folder branch"), ("older", ""), ("last", "--folder b")]
)
def test_resuming_an_older_checkpoint_or_elsewhere_branches(checkpoint, folder):
    trunk = fit(f"{SHORT} --evaluation.every 100 --stop.steps 100 --folder trunk")
    shutil.copy("trunk/checkpoints/last.ckpt", "trunk/checkpoints/older.ckpt")
    fit(f"--ckpt_path trunk --stop.steps {300 if checkpoint == 'older' else 100}")
    before = contents(trunk)
    branch = fit(f"--ckpt_path trunk/checkpoints/{checkpoint}.ckpt --stop.steps 200 {folder}")
    assert contents(trunk) == before
    whole = fit(f"{SHORT} --evaluation.every 100 --stop.steps 200")
    assert not moved(saved(whole)["state_dict"], saved(branch)["state_dict"])
    assert (rows(branch), rows(branch, "evaluations")) == (rows(whole), rows(whole, "evaluations"))
