"""Kills a Pong run fifty times at random moments, and compares it with an unbroken one."""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import torch

from lit_rl.checkpoint import read_checkpoint
from lit_rl.workflows.fit import fit

KILLS = 50
RUN = "--config dqn_weighted_pong_fast --env.num_envs 2 --model.learning_starts 500"


def start(command: str) -> multiprocessing.process.BaseProcess:
    arguments = [*command.split(), "--trainer.enable_progress_bar=false"]
    process = multiprocessing.get_context("fork").Process(target=fit, args=(arguments,))
    process.start()
    return process


def main(folder: Path) -> None:
    random.seed(0)
    torch.set_num_threads(1)  # a forked child would wait for threads that it does not have
    start(f"{RUN} --folder {folder}/killed --stop.steps 2").join()
    checkpoints, mid_save = folder / "killed/checkpoints", 0
    for _ in range(KILLS):
        for partial in checkpoints.glob(".*.partial.*"):
            partial.unlink()
        process = start(
            f"--ckpt_path {folder}/killed --stop.steps null --saving.every_seconds 0.02"
        )
        time.sleep(random.uniform(0.3, 2.5))
        assert process.is_alive(), "it did not resume"
        process.kill()
        process.join()
        mid_save += any(checkpoints.glob(".*.partial.*"))
    steps = read_checkpoint(checkpoints / "last.ckpt")["steps"] + 1000
    start(f"--ckpt_path {folder}/killed --stop.steps {steps} --saving.every_seconds 60").join()
    start(f"{RUN} --folder {folder}/whole --stop.steps {steps}").join()
    runs = folder / "killed", folder / "whole"
    ours, theirs = (read_checkpoint(run / "checkpoints/last.ckpt")["state_dict"] for run in runs)
    episodes = [
        [line.split(",")[:2] + line.split(",")[3:] for line in (run / "episodes.csv").open()]
        for run in runs
    ]
    print(f"{KILLS} kills, {mid_save} during a save, {steps} steps, {len(episodes[0]) - 1} games")
    print("Equal weights:", all(torch.equal(ours[name], theirs[name]) for name in theirs))
    print("Equal episodes:", episodes[0] == episodes[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
