"""Where the time of a Pong run goes, and how far that is from the emulator's and the cores' limits.

python benchmarks/pong_step.py [fit's options]
"""

import pydoc
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import wraps

import numpy as np
from clock import time_calls

from lit_rl.cli import preload

spent: Counter[str] = Counter()


def charge(owner: type, method: str, part: str) -> None:
    original = getattr(owner, method)

    @wraps(original)
    def timed(*arguments, **options):
        start = time.perf_counter()
        result = original(*arguments, **options)
        spent[part] += time.perf_counter() - start
        return result

    setattr(owner, method, timed)


def main() -> None:
    started = time.perf_counter()
    preload("fit")
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from lit_rl.agents.learner import Learner
    from lit_rl.callbacks.saving import Saver
    from lit_rl.envs.atari import AtariEnvs
    from lit_rl.policy.loading import Policy
    from lit_rl.replay.samplers import WeightedSampler
    from lit_rl.replay.storage import Storage
    from lit_rl.workflows.fit import fit

    spent["imports"] = time.perf_counter() - started
    latest, gather = {}, Storage.gather
    Storage.gather = lambda *arguments: latest.update(batch=gather(*arguments)) or latest["batch"]
    for part, owner, methods in (
        ("emulator: loading and seeding", AtariEnvs, "__init__ reset"),
        ("emulator: waiting for a step", AtariEnvs, "send receive"),
        ("networks: updates", Learner, "learn"),
        ("networks: acting", Learner, "consult"),
        ("networks: acting", Policy, "act"),  # in evaluations
        ("replay", Storage, "add gather"),
        ("sampling", WeightedSampler, "add draw"),
        ("saving", Saver, "save"),
    ):
        for method in methods.split():
            charge(owner, method, part)
    with tempfile.TemporaryDirectory() as folder:
        options = sys.argv[1:] or ["--config", "dqn_weighted_pong_fast", "--stop.confirm", "false"]
        summary = fit([*options, "--folder", folder]).summary
        whole, steps = time.perf_counter() - started, summary["steps"]
        spent["all else"] = whole - spent.total()
        print(f"{steps:,} steps in {whole:.1f} s")
        for part, seconds in spent.items():
            print(f"  {part:32}{seconds / steps * 1e6:7.0f} µs a step {seconds / whole:6.1%}")
        state = torch.load(f"{folder}/checkpoints/best.ckpt")
    agent = pydoc.locate(state["agent"])(**state["hyper_parameters"])
    agent.on_load_checkpoint(state)

    update = spent["networks: updates"] / summary["updates"]
    with closing(agent.env.open()) as envs:
        envs.reset(np.arange(envs.count))
        alone = time_calls(lambda: envs.step(np.zeros(envs.count, int))) / envs.count
    print(f"The emulator alone takes {alone * 1e6:.0f} µs a step.")
    with (
        torch.backends.mkldnn.flags(False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        agent.loss(latest["batch"]).loss.backward()
    square = torch.randn(1024, 1024)
    fastest = min(
        time_calls(lambda form=form: torch.nn.functional.linear(form, square))
        for form in (square, square.to_mkldnn())
    )
    work = counter.get_total_flops()
    print(
        f"An update is {work / 1e6:,.0f} MFLOP and takes {update * 1e3:.2f} ms: "
        f"{work / update / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} thread(s), where a large "
        f"matrix product makes {2 * 1024**3 / fastest / 1e9:.0f}."
    )


if __name__ == "__main__":
    main()
