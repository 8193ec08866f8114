"""The `evaluate` command."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from lit_rl.agents.policy import Policy, load_policy
from lit_rl.callbacks.operator_data import check_columns
from lit_rl.errors import UserError, require
from lit_rl.experience.rollouts import FIRST_SEED, play
from lit_rl.workflows.hardware import tune_process


@dataclass
class Scores:
    returns: list[float]
    seed: int
    video: str | None

    def as_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "mean_return": fmean(self.returns), "seed": self.seed}

    def __str__(self) -> str:
        returns = self.returns
        text = (
            f"Mean return {fmean(returns):.4g} ± {pstdev(returns):.3g} over {len(returns)} "
            f"episodes from seed {self.seed} (worst {min(returns):.4g}, best {max(returns):.4g})."
        )
        return text + (f"\nVideo of the first: {self.video}" if self.video else "")


def load_player(run: str, seed: int) -> Policy:
    """The run's policy, if it has an environment to play in."""
    require(0 <= seed < 2**30, "--seed", seed, f"from 0 to {2**30 - 1}")
    policy = load_policy(run)
    if policy.agent.env.id is None:
        raise UserError(
            f"{run} was trained without an environment. Judge it with evaluate --log LOG."
        )
    tune_process(policy.agent, threads=1)  # the other cores go to the environments
    return policy


def evaluate(
    run: str, episodes: int = 10, seed: int = FIRST_SEED, video: str | None = None
) -> Scores:
    require(episodes > 0, "--episodes", episodes, "above 0")
    policy = load_player(run, seed)
    returns = [_film(policy, seed, Path(video))] if video else []
    if seeds := range(seed + len(returns), seed + episodes):
        with closing(policy.agent.env.open_to_play(len(seeds))) as envs:
            returns += [episode.score for episode in play(policy.act, envs, seeds)]
    return Scores(returns, seed, video)


def _film(policy: Policy, seed: int, path: Path) -> float:
    import imageio.v2 as imageio

    require(path.suffix.lower() in (".mp4", ".gif"), "--video", str(path), "an .mp4 or .gif file")
    require(path.parent.is_dir(), "--video", str(path), "in a folder that exists")
    with closing(policy.agent.env.open_to_film()) as envs:
        is_gif = path.suffix.lower() == ".gif"
        options: Any = (
            {"duration": 1000 / envs.fps} if is_gif else {"fps": envs.fps, "macro_block_size": 2}
        )
        with imageio.get_writer(path.absolute(), **options) as writer:

            def act(obs: np.ndarray) -> np.ndarray:
                writer.append_data(envs.render())  # type: ignore[attr-defined]
                return policy.act(obs)

            return next(play(act, envs, range(seed, seed + 1))).score


def evaluate_on_log(run: str, log_path: str, plot: str | None = None) -> Any:
    from lit_rl.logs import read_log
    from lit_rl.workflows.verdict import judge

    policy, log = load_policy(run), read_log(log_path)
    if policy.interface.choices:
        raise UserError("--log judges continuous actions, and this policy's are discrete.")
    check_columns(log, policy.interface, run)
    folder = Path(run) if Path(run).is_dir() else Path(run).parent
    seen = policy.agent.history.get("fingerprints", [])
    return judge(policy.act, log, seen, Path(plot) if plot else folder / "verdict.png")
