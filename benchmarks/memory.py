"""Peak memory, and the time to save and to resume, with a full replay of 100,000 Pong frames.

With --flat: the memory in use over a run ten times as long as its replay.
"""

import resource
import subprocess
import sys
import tempfile
import time

import psutil

from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.saving import Saver
from lit_rl.workflows.fit import fit

save = Saver.save


def timed_save(self, trainer, agent) -> None:
    start = time.perf_counter()
    save(self, trainer, agent)
    print(f"Saved at step {agent.steps:,} in {time.perf_counter() - start:.2f} s")


class Gauge(BurstCallback):
    def after_burst(self, agent, burst) -> None:
        if agent.steps % 8000 == 0:
            print(f"{agent.steps:,} steps: {psutil.Process().memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__" and "--flat" in sys.argv:
    with tempfile.TemporaryDirectory() as run:
        short = "--model.replay_size 4000 --stop.steps 48000 --trainer.callbacks+=__main__.Gauge"
        fit(f"--config dqn_weighted_pong_fast {short} --folder {run}".split())
elif __name__ == "__main__":
    Saver.save = timed_save
    with tempfile.TemporaryDirectory() as run:
        late = "--model.learning_starts 101000 --stop.steps 102000"  # fills replay first, quickly
        fit(f"--config dqn_pong {late} --folder {run} --trainer.enable_progress_bar false".split())
        print(
            f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
        )
        start = time.perf_counter()
        resume = ["-m", "lit_rl", "fit", "--ckpt_path", run, "--stop.steps", "102004"]
        subprocess.run([sys.executable, *resume], check=True, stdout=subprocess.DEVNULL)
        print(f"Started, resumed, stepped and saved again in {time.perf_counter() - start:.1f} s")
