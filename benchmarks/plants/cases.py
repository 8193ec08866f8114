"""One run of method F with default settings, and the truth about its policy and its forecast."""

import time
import zlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import torch

from lit_rl import load_policy, train
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.rehearse import Rehearse
from lit_rl.plant.model import Controller
from lit_rl.policy.loading import Policy

Truth = Callable[[Policy], tuple[float, float]]  # reward for each step, and time past a limit


class Watcher(BurstCallback):
    """Keeps the clone, and the judges, which `evaluate --log` would only fit again."""

    clone = judges = None

    def before_burst(self, agent, burst) -> None:
        if self.clone is None and "Clone" not in agent.stage.name:
            self.clone = deepcopy(agent.mu_target.state_dict())
            phases = next(x for x in agent.trainer.callbacks if hasattr(x, "phases")).phases
            self.judges = next(x for x in phases if isinstance(x, Rehearse)).judges


@torch.no_grad()
def spoilt(policy: Policy, seed: int) -> Iterator[tuple[str, Policy]]:
    """The policy with its levers off centre, with the wrong gain, and with noise in its weights."""
    rng = torch.Generator().manual_seed(seed)
    for way in ("offset", "gain", "noise"):
        mu = (other := deepcopy(policy)).network.mu_target
        draw = torch.randn(len(policy.action_names), generator=rng)
        if way == "offset":
            mu.last.bias += 0.4 * draw.sign() + 0.2 * draw
        elif way == "gain":
            mu.rescale(0.2 + 0.4 * draw, torch.zeros(len(draw)))
        else:
            for weight in mu.parameters():
                size = 1.2 * weight.square().mean().sqrt()
                weight += size * torch.randn(weight.shape, generator=rng)
        yield way, other


def run_case(log: Path, seed: int, truth: Truth, folder: Path, spoils: bool = True) -> dict:
    started, watcher = time.perf_counter(), Watcher()
    settings = {"pretrain.log": str(log), "seed_everything": seed, "folder": str(folder)}
    fitted = train("naf_offline", settings | {"trainer.enable_progress_bar": False}, [watcher])
    result = {"seconds": time.perf_counter() - started, **fitted.summary["rehearsal"]}
    policy, judges = load_policy(folder), watcher.judges
    clone = deepcopy(policy)
    clone.network.mu_target.load_state_dict(watcher.clone)
    result |= {"past": policy.past.depths, "clone": truth(clone)[0], "policies": {}}
    for name, own in (
        ("fitted", policy),
        *(spoilt(policy, zlib.crc32(log.with_suffix(".csv").read_bytes())) if spoils else ()),
    ):
        row = dict(zip(("true", "past_limits"), truth(own), strict=True))
        row |= {"verdict": "cannot tell", "forecast": None}
        if not judges.obstacle:
            verdict, _, forecast, _ = judges.judge(judges.try_out(Controller.of(own)))
            row |= {"verdict": verdict, "forecast": forecast and asdict(forecast)}
        result["policies"][name] = row
    return result
