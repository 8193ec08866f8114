import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from lit_rl.errors import UserError
from lit_rl.workflows.report import report
from lit_rl.workflows.reports.curves import draw_task
from lit_rl.workflows.reports.runs import find_groups
from lit_rl.workflows.reports.statistics import difference, interquartile_mean


def write_run(name, seed, returns, status="finished", lr=1, task="Toy-v0"):
    folder = Path("runs", f"run{len(list(Path().rglob('config.yaml'))):02}")
    folder.mkdir(parents=True)
    config = {"name": name, "seed_everything": seed, "env": {"id": task}, "model": {"lr": lr}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "summary.json").write_text(json.dumps({"status": status}))
    lines = [f"{i},{10 * i},{i / 2},{score},10" for i, score in enumerate(returns, 1)]
    (folder / "episodes.csv").write_text("\n".join(["episode,steps,seconds,return,length", *lines]))
    return folder


def test_atari_scores_are_normalised_and_stand_beside_the_published_ones():
    levels = {"Pong": (-20.7, 14.6), "Boxing": (0.1, 12.1), "Alien": (227.8, 7127.7)}
    for name, gain in (("a", 0), ("b", 1)):
        for place, (game, (random, human)) in enumerate(levels.items()):
            for seed in range(2):
                score = (0, 0.2, 0.3, 0.7, 0.8, 5)[2 * place + seed] + gain
                early, last = (random + x * (human - random) for x in (score - 0.9, score))
                run = write_run(name, seed, [0, 0], task=f"ALE/{game}-v5")
                (run / "evaluations.csv").write_text(f"steps,mean_return\n10,{early}\n20,{last}\n")
    result = report("runs")
    a, b, _, spr, *_ = result.atari
    assert (a["iqm"], a["iqm_of_means"], a["Boxing"]) == pytest.approx((0.5, 3.5 / 3, 0.5))
    # Each game keeps its two places, so the ends are 0, .3, .3, .8 and .2, .7, .7, 5.
    assert 0.35 - 1e-9 <= a["iqm_low"] < 0.5 < a["iqm_high"] <= 1.65 + 1e-9
    assert (b["difference"], b["steps_to_first"], b["seconds_to_first"]) == pytest.approx(
        (1, 10, 0.5)
    )
    assert a["steps_to_first"] == 20
    assert (spr["setting"], spr["Pong"]) == ("SPR, as published", pytest.approx(15.3 / 35.3))
    assert "Across 3 Atari game(s)" in Path(result.page).read_text()
    assert len(report("runs").atari) == len(Path("runs/atari.csv").read_text().splitlines()) - 1


def test_scores_and_differences():
    for seed, score in enumerate([1, 2, 3, 10]):
        write_run("a", seed, [score] * 20)
        write_run("a", seed, [-99] + [score + 100] * 20, lr=2)
        write_run("c", seed, [score + 1] * 20)
    write_run("c", 9, [1000] * 20, status="failed")
    base, far, near = report("runs").results
    assert (base["setting"], base["mean"], base["iqm"]) == ("a model.lr=1", 4, 2.5)
    assert base["std"] == pytest.approx((50 / 3) ** 0.5)
    assert (far["difference"], far["verdict"]) == (100, "better")
    assert (near["difference"], near["verdict"], near["failed"]) == (1, "within the noise", 1)
    assert (far["overall"], far["overall_difference"]) == pytest.approx((1981 / 21, 1981 / 21 - 4))
    assert "evaluation" not in far


def test_one_seed_gives_no_interval():
    write_run("a", 0, [1, 3])
    write_run("b", 0, [5, 7])
    result = report("runs")
    assert not [key for row in result.results for key in row if key.endswith(("low", "high"))]
    assert result.results[1]["difference"] == 4
    assert "[2, 2]" not in Path(result.page).read_text()


def test_the_last_evaluation_of_each_run_counts():
    for seed, last in enumerate([10, 30]):
        write_run("a", seed, [0])
        Path(f"runs/run0{seed}/evaluations.csv").write_text(f"steps,mean_return\n0,99\n5,{last}\n")
    (row,) = report("runs").results
    assert (row["evaluation"], row["evaluation_std"]) == pytest.approx((20, 200**0.5))


def test_a_run_that_never_reaches_a_threshold_is_counted_as_such():
    write_run("a", 0, [0] * 20 + [10] * 20)  # the mean of 20 reaches 5 at episode 30
    write_run("a", 1, [9] * 40)  # at episode 20: a lucky first episode does not count
    write_run("a", 2, [0] * 25)
    (row,) = report("runs", thresholds=[5, 9.5]).results
    assert (row["reached_5"], row["steps_to_5"], row["seconds_to_5"]) == (2, 300, 15)
    assert (row["reached_9.5"], row["steps_to_9.5"]) == (1, "never")


def test_names_stay_text():
    for name in ("<script>", "=1+1", r"$\nonsense$"):
        write_run(name, 0, [-1, -2])
    result = report("runs")
    page = Path(result.page).read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    with open(result.table) as file:
        cells = [(row["setting"], row["mean"]) for row in csv.DictReader(file)]
    assert cells[:2] == [("<script>", "-1.5"), ("'=1+1", "-1.5")]


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, -50, 0, 9])) == 2.5


def test_equal_settings_are_seldom_called_different():
    rng = np.random.default_rng(0)
    assert sum(difference(*rng.normal(size=(2, 5)))[1] for _ in range(200)) <= 16


def test_a_folder_without_runs_is_refused():
    with pytest.raises(UserError, match="holds no runs"):
        report(".")


def test_a_long_label_leaves_the_curves_their_room():
    for rate in ("a/long/path/" * 20, 1):
        write_run("a", 0, [1, 2], lr=rate)
    (_, figure), *_ = draw_task(find_groups(Path("runs"))[0])
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert axes.get_position().width > 0.8
    assert axes.get_legend().get_window_extent().width < axes.get_window_extent().width
