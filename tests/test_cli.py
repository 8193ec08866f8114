import json
import shlex
from contextlib import closing
from pathlib import Path

import imageio.v3 as imageio
import pytest

from lit_rl import EnvConfig, read_log
from lit_rl.cli import main
from lit_rl.experience.rollouts import Played
from lit_rl.workflows.config_files import CONFIGS
from lit_rl.workflows.settings import Settings
from tests.driving import MACHINE, curves, finish, fit, moved, rows, saved, start

CARTPOLE = "fit --config dqn_weighted_cartpole"
COUNTER = "--model DQN --env.id tests.toys:Counter-v0 --env.simulated true"


def answer(capsys, command):
    capsys.readouterr()
    assert main([*shlex.split(command), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_valid_and_found_by_name(config):
    assert Settings(["--config", config.stem]).config.name == config.stem


def test_the_config_for_any_game_sees_the_whole_screen():
    env = Settings(["--config", "dqn_weighted_atari", "--env.id", "ALE/MsPacman-v5"]).model.env
    with closing(env.open_to_play(1)) as envs:
        assert envs.interface.frame_shape == (env.kwargs["img_height"], env.kwargs["img_width"])


def test_another_class_keeps_the_keys_that_it_shares():
    model = Settings(["--config", "dqn_weighted_cartpole", "--model", "DQN"]).model
    assert (type(model).__name__, model.hparams.n_step) == ("DQN", 20)


def test_a_run_ends_with_no_word_from_a_library():
    quiet = "--stop.steps 1100 --trainer.enable_progress_bar false"
    out, err = finish(start(f"{CARTPOLE} {quiet}"))
    assert (out.split()[0], err) == ("Finished", "")


def test_a_run_leaves_its_records_and_can_be_repeated_from_its_config(capsys):
    summary = answer(capsys, f"{CARTPOLE} --stop.steps 2000 --evaluation.episodes 3")
    run = Path("tb_logs/dqn_weighted_cartpole/version_0")
    assert summary == {"folder": str(run)} | json.loads((run / "summary.json").read_text())
    assert (summary["steps"], summary["updates"]) == (2000, 250)
    episodes = rows(run)
    assert all(row["return"] == row["length"] for row in episodes)  # CartPole pays 1 a step
    assert summary["mean_return"] == pytest.approx(
        sum(row["return"] for row in episodes[-20:]) / 20
    )
    drawn = curves(run)
    assert drawn["episode/return"] == [(row["steps"], row["return"]) for row in episodes]
    assert {"episode/mean_max_q", "loss/td", "loss/prediction", "exploration/epsilon"} < set(drawn)
    assert (run / "weights.png").exists()
    assert rows(run, "evaluations") == [
        {
            "steps": 2000,
            "mean_return": answer(capsys, f"evaluate {run} --episodes 3")["mean_return"],
        }
    ]
    again = fit(f"--config {run}/config.yaml")
    assert again.name == "version_1"
    assert moved(saved(run)["state_dict"], saved(again)["state_dict"]) == set()


@pytest.mark.parametrize(("stop", "episodes"), [("episodes 7", 7), ("mean_return 3", 20)])
def test_stopping_is_exact(stop, episodes):
    assert len(rows(fit(f"--model DQN --env.id tests.toys:Counter-v0 --stop.{stop}"))) == episodes


def test_a_return_that_the_frozen_policy_misses_does_not_stop_the_run(monkeypatch):
    scores = iter([2, 2.5, 3])
    monkeypatch.setattr("lit_rl.callbacks.evaluation.play", lambda *_: [Played(next(scores), [])])
    run = fit(f"{COUNTER} --stop.mean_return 3 --stop.confirm true")
    assert [row["steps"] for row in rows(run, "evaluations")] == [60, 75, 90]
    assert saved(run, "best")["steps"] == saved(run)["steps"] == 90


def test_an_endless_episode_ends_the_try_and_not_the_run(monkeypatch):
    endless = EnvConfig("tests.toys:Counter-v0", {"max_episode_steps": 10**9})
    monkeypatch.setattr(EnvConfig, "open_to_play", lambda *_: endless.open())
    stop = "--stop.mean_return 3 --stop.confirm true --stop.steps 90"
    run = fit(f"{COUNTER} {stop}")
    assert (saved(run)["steps"], rows(run, "evaluations")) == (90, [])


def test_a_video_of_an_environment_without_pictures_is_refused(capsys, monkeypatch):
    monkeypatch.setattr("gymnasium.envs.classic_control.CartPoleEnv.metadata", {"render_modes": []})
    run = fit("--model DQN --env.id CartPole-v1 --stop.steps 3")
    assert main(["evaluate", str(run), "--video", "game.gif"]) == 1
    assert "render mode rgb_array" in capsys.readouterr().err


def test_a_closed_pipe_ends_a_command_quietly(half_log):
    process = start(f"inspect {half_log}")
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (141, "")


def test_each_episode_depends_on_its_own_seed_alone(capsys):
    run = fit("--config naf_pendulum --stop.steps 1")
    five = answer(capsys, f"evaluate {run} --episodes 5")["returns"]
    later = answer(capsys, f"evaluate {run} --episodes 2 --seed 10003")["returns"]
    assert later == pytest.approx(five[3:], rel=1e-4)
    assert len(set(five)) == 5


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        ("dqn_weighted_cartpole", (400, 600, 3)),
        (
            "dqn_pong_fast --env.num_envs 1 --env.kwargs.max_num_frames_per_episode 200",
            (210, 160, 3),
        ),
    ],
)
def test_a_video_shows_the_first_episode(capsys, config, shape):
    run = fit(f"--config {config} --stop.steps 1")
    filmed = answer(capsys, f"evaluate {run} --episodes 2 --video game.mp4")
    assert filmed == answer(capsys, f"evaluate {run} --episodes 2")
    frames = imageio.imread("game.mp4", plugin="FFMPEG")
    assert frames.shape[1:] == shape
    assert (frames[0] != frames[-1]).any()


def test_collect_keeps_good_episodes_and_gives_up_on_an_impossible_return(capsys):
    run = fit(f"{MACHINE} --stop.steps 1")
    answer(capsys, f"collect {run} --records 95 --min_return -2.4 --out log.parquet")
    log = read_log("log.parquet")
    assert (len(log), len(log.episode_returns())) == (95, 10)
    assert log.episode_returns().min() >= -2.4
    assert log.rewards == pytest.approx(-abs(log.actions - 0.5 * log.observations)[:, 0], abs=1e-6)
    assert answer(capsys, "inspect log.parquet")["transitions"] == 95
    assert main(shlex.split(f"collect {run} --records 10 --min_return 1 --out no.csv")) == 1
    assert "100 episodes in a row fell short" in capsys.readouterr().err
    assert not Path("no.csv").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit", "No model is set"),
        ("fit --model.lr 0.1", "model.class_path is not set"),
        ("fit --config nothing", "nothing is neither a file nor a shipped config"),
        (f"{CARTPOLE} --model.lrr 1", "lrr"),
        (f"{CARTPOLE} --stop.stepz 1", "stepz"),
        (f"{CARTPOLE} --model.lr fast", "lr"),
        (f"{CARTPOLE} --model.lr -1", "model.lr is -1"),
        (f"{CARTPOLE} --model.gamma 1.5", "model.gamma is 1.5, but must be from 0 to 1"),
        (f"{CARTPOLE} --model.optimizer Adma", "model.optimizer is 'Adma'"),
        (f"{CARTPOLE} --model.replay_size 100000000000", "GB of memory"),
        (f"{CARTPOLE} --model.hidden [1000000,1000000]", "GB of memory"),
        (f"{CARTPOLE} --trainer.devices [0] --trainer.accelerator cpu", "names GPUs"),
        (f"{CARTPOLE} --env.num_envs 0", "env.num_envs is 0"),
        (f"{CARTPOLE} --env.id CartPol-v1", "env.id 'CartPol-v1' is unknown"),
        (f"{CARTPOLE} --env.id nowhere:Plant-v0", "No module named 'nowhere'"),
        (f"{CARTPOLE} --env.kwargs.colour red", "colour"),
        (f"{CARTPOLE} --env.actions [0,2]", "env.actions is [0, 2]"),
        (f"{CARTPOLE} --env.id Pendulum-v1", "needs discrete actions"),
        (f"{CARTPOLE} --trainer.max_epochs 3", "use stop.steps"),
        (f"{CARTPOLE} --trainer.accelerator abacus", "abacus"),
        (f"{CARTPOLE} --pretrain.log LOG", "and CartPole-v1 has 4"),
        (f"{CARTPOLE} --model.sampler td_eror", "model.sampler is 'td_eror'"),
        (f"{CARTPOLE} --model.encoder subprocess.Popen", "a subclass of Module"),
        (f"{CARTPOLE} --env.wrappers [NormalizeObservation]", "keeps state"),
        (f"{CARTPOLE} --env.wrappers [NormalizeReward] --env.simulated false", "keeps state"),
        (f"{CARTPOLE} --ckpt_path nowhere", "nowhere: no such run"),
        ("fit --config naf_pendulum --env.id CartPole-v1", "needs continuous actions"),
        ("fit --config naf_pendulum --pretrain.method C", "needs a log"),
        ("fit --config naf_pendulum --pretrain.method G", "pretrain.method is 'G'"),
        (
            "fit --config naf_pendulum --pretrain.log LOG",
            "1 observation column(s) (obs_0), and Pendulum-v1 has 3",
        ),
        ("fit --config naf_offline", "pretrain.log"),
        (
            "fit --config naf_offline --pretrain.log LOG --pretrain.records 1001",
            "holds 1,000 records",
        ),
        ("fit --config naf_offline --pretrain.log LOG --stop.steps 5", "unless env.id is set"),
        ("evaluate nowhere", "nowhere: no such run"),
        ("inspect nothing.csv", "nothing.csv"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(command, cause, capsys, half_log):
    assert main(shlex.split(command.replace("LOG", str(half_log)))) == 1
    assert cause in capsys.readouterr().err
    assert list(Path().iterdir()) == []


def test_light_commands_do_not_import_torch(half_log):
    for command in ("--help", f"inspect {half_log}"):
        _, imports = finish(start(command, python=("-X", "importtime", "-m", "lit_rl")))
        assert "lit_rl.cli" in imports
        assert "torch" not in imports
