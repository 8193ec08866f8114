"""The `collect` command: a log of a trained policy's good episodes."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from lit_rl.errors import UserError, require
from lit_rl.experience.rollouts import play
from lit_rl.files import check_output
from lit_rl.logs import check_writable, write_log
from lit_rl.workflows.evaluate import load_player

FIRST_SEED = 1_000_000  # apart from evaluation's seeds, so a clone is not tested on its own log
PATIENCE = 100  # episodes in a row that may fall short
MAX_RECORDS = 20_000_000


@dataclass
class Collected:
    out: str
    records: int
    episodes: int
    rejected: int
    mean_return: float

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"Wrote {self.records:,} records from {self.episodes:,} episodes to {self.out} "
            f"(mean return {self.mean_return:.4g}; {self.rejected:,} more fell short)."
        )


def collect(
    run: str,
    records: int,
    out: str,
    min_return: float = -math.inf,
    seed: int = FIRST_SEED,
    overwrite: bool = False,
    allow: Sequence[str] = (),
) -> Collected:
    """Writes exactly `records` transitions, so the last episode may be cut short."""
    require(0 < records <= MAX_RECORDS, "--records", records, f"from 1 to {MAX_RECORDS:,}")
    check_writable(out, overwrite)
    check_output(out, overwrite, [run])
    policy = load_player(run, seed, allow)
    if policy.interface.is_image or policy.interface.images:
        raise UserError(f"A log holds readings, and {policy.env.id} gives images.")
    kept: list[list[np.ndarray]] = []
    scores: list[float] = []
    short: list[float] = []
    rejected, missing = 0, records
    with (
        closing(policy.env.open_to_play(1 + records // 1000)) as envs,
        tqdm(total=records, unit=" records", unit_scale=True, leave=False, disable=None) as bar,
    ):
        for episode in play(policy.act, envs, range(seed, 2**31 - 2**11), record=True):
            if episode.score >= min_return:
                kept.append([np.array(part) for part in zip(*episode.steps[:missing], strict=True)])
                scores.append(episode.score)
                missing -= len(kept[-1][0])
                bar.update(len(kept[-1][0]))
                short.clear()
            else:
                rejected += 1
                short.append(episode.score)
            if not missing:
                break
            if len(short) == PATIENCE:
                raise UserError(
                    f"{PATIENCE} episodes in a row fell short of --min_return {min_return:g}; "
                    f"the best was {max(short):.4g}. Lower it, or train the policy longer."
                )
    obs, actions, rewards, next_obs, terminated = map(np.concatenate, zip(*kept, strict=True))
    number = np.repeat(np.arange(len(kept)), [len(parts[0]) for parts in kept])
    write_log(
        out,
        episode=number,
        observations=obs,
        actions=actions.reshape(records, -1),
        rewards=rewards,
        terminated=terminated,
        truncated=(np.diff(number, append=-1) != 0) & ~terminated,
        next_observations=next_obs,
        overwrite=overwrite,
    )
    return Collected(out, records, len(kept), rejected, fmean(scores))
