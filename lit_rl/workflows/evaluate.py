"""The `evaluate` command."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from lit_rl.bars import make_bar
from lit_rl.checkpoint import find_checkpoint
from lit_rl.envs.config import EnvConfig
from lit_rl.errors import UserError, require
from lit_rl.experience.rollouts import FIRST_SEED, play
from lit_rl.files import OUR_PICTURE, check_output, is_signed, replacing
from lit_rl.policy.columns import as_seen_by, check_columns
from lit_rl.policy.loading import Policy, load_policy
from lit_rl.users_code import import_for_run, modules_named
from lit_rl.workflows.hardware import threads_for, tune_process

TICKS_SHOWN = 100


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


def load_player(run: str, seed: int, allow: Sequence[str]) -> Policy:
    """The run's policy, if it has an environment to play in."""
    require(0 <= seed < 2**30, "--seed", seed, f"from 0 to {2**30 - 1}")
    policy = load_policy(run, allow)
    if policy.env.id is None:
        raise UserError(
            f"{run} was trained without an environment. Judge it with evaluate --log LOG."
        )
    import_for_run(run, modules_named(asdict(policy.env)), allow)
    tune_process()  # one thread: the other cores go to the environments
    return policy


def evaluate(
    run: str,
    episodes: int = 10,
    seed: int = FIRST_SEED,
    epsilon: float | None = None,
    video: str | None = None,
    overwrite: bool = False,
    allow: Sequence[str] = (),
) -> Scores:
    require(episodes > 0, "--episodes", episodes, "above 0")
    require(0 <= (epsilon or 0) <= 1, "--epsilon", epsilon, "from 0 to 1")
    if video:
        require(Path(video).suffix.lower() in (".mp4", ".gif"), "--video", video, "an .mp4 or .gif")
        check_output(video, overwrite, [run])
    policy = load_player(run, seed, allow)
    returns: list[float] = []
    with make_bar("Playing", total=episodes, unit=" episodes", delay=2, leave=False) as bar:
        ticks = count(1)

        def act(obs: np.ndarray) -> np.ndarray:
            if not (tick := next(ticks)) % TICKS_SHOWN:  # a single game can take a minute
                bar.set_postfix_str(f"{tick * len(obs):,} steps", refresh=False)
                bar.update(len(returns) - bar.n)
            return policy.act(obs)

        if video:
            returns.append(_film(act, policy.env, seed, epsilon, Path(video)))
        if seeds := range(seed + len(returns), seed + episodes):
            with closing(policy.env.open_to_play(len(seeds))) as envs:
                for episode in play(act, envs, seeds, epsilon=epsilon):
                    returns.append(episode.score)
    return Scores(returns, seed, video)


def _film(
    policy: Callable[[np.ndarray], np.ndarray],
    env: EnvConfig,
    seed: int,
    epsilon: float | None,
    path: Path,
) -> float:
    import imageio.v2 as imageio

    with closing(env.open_to_film()) as envs, replacing(path.absolute()) as partial:
        is_gif = path.suffix.lower() == ".gif"
        options: Any = (
            {"duration": 1000 / envs.fps} if is_gif else {"fps": envs.fps, "macro_block_size": 2}
        )
        with imageio.get_writer(partial, **options) as writer:

            def act(obs: np.ndarray) -> np.ndarray:
                writer.append_data(envs.render())  # type: ignore[attr-defined]
                return policy(obs)

            return next(play(act, envs, range(seed, seed + 1), epsilon=epsilon)).score


def evaluate_on_log(
    run: str,
    log_path: str,
    plot: str | None = None,
    page: str | None = None,
    overwrite: bool = False,
    allow: Sequence[str] = (),
) -> Any:
    from lit_rl.logs import read_log
    from lit_rl.workflows.verdicts.page import SIGNATURE
    from lit_rl.workflows.verdicts.verdict import judge

    policy = load_policy(run, allow)
    log = as_seen_by(policy.interface, read_log(log_path))
    check_columns(log, policy.interface, run)
    folder = Path(run) if Path(run).is_dir() else Path(run).parent
    paths = []
    for option, named, own, signature in (
        ("--plot", plot, folder / "verdict.png", OUR_PICTURE),
        ("--page", page, folder / "forecast.html", SIGNATURE),
    ):
        paths.append(path := Path(named) if named else _own_name(own, signature))
        check_output(path, overwrite or not named, [find_checkpoint(run), *log.files])
        require(path.suffix.lower() == own.suffix, option, named, f"a {own.suffix} file")
    tune_process(threads_for(policy.network))
    return judge(policy, log, *paths)


def _own_name(usual: Path, signature: bytes) -> Path:
    """With a number, if someone else's file has that name."""
    paths = (usual.with_stem(usual.stem + f"-{n}" * (n > 1)) for n in count(1))
    return next(path for path in paths if not path.exists() or is_signed(path, signature))
