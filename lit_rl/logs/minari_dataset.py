"""Reading a Minari dataset that is on this machine."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_COLUMNS, MAX_VALUES, refuse_above
from lit_rl.logs.rows import Rows, after, as_float32, numbered, outside_limits


def find_minari(name: Path) -> Path | None:
    """The data folder of a dataset, given as a folder or as a local id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    folders = (name, name / "data", root / name / "data")
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path, source: str) -> Rows:
    try:
        import minari
        from gymnasium import spaces

        dataset = minari.MinariDataset(folder)
    except ImportError as error:
        raise UserError(f'{source} needs Minari: pip install "lit-rl[minari]"') from error
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(f"{source} is not a Minari dataset that can be read: {error}") from error
    action_space = dataset.action_space
    if not isinstance(action_space, spaces.Box):
        raise UserError(f"{source} has {action_space} actions; a log needs continuous ones (Box).")
    if not dataset.total_steps:
        raise UserError(f"{source} has no steps.")
    width = spaces.flatdim(dataset.observation_space)
    refuse_above(MAX_COLUMNS, width, "columns", source)
    refuse_above(MAX_VALUES, dataset.total_steps * width, "values", source)

    episodes = [episode for episode in dataset.iterate_episodes() if len(episode)]
    states = [_flatten(dataset.observation_space, each.observations) for each in episodes]
    terminated = np.concatenate([each.terminations for each in episodes]).astype(bool)
    ends = terminated.copy()
    ends[np.cumsum([len(each) for each in episodes]) - 1] = True
    rows = Rows(
        source=source,
        observations=numbered("obs", np.concatenate([each[:-1] for each in states])),
        actions=numbered("action", np.concatenate([each.actions for each in episodes])),
        rewards=as_float32(np.concatenate([each.rewards for each in episodes])),
        starts=after(ends),
        terminated=terminated,
        locate=lambda row: f"{source}, step {row}",
        next_observations=numbered("next_obs", np.concatenate([each[1:] for each in states])),
    )
    if action_space.is_bounded():
        bounds = zip(
            action_space.low.ravel().tolist(), action_space.high.ravel().tolist(), strict=True
        )
        rows.limits = dict(zip(rows.actions, bounds, strict=True))
        rows.faults = outside_limits(rows.actions, rows.limits, rows.locate)
    return rows


def _flatten(space: Any, batch: Any) -> np.ndarray:
    """One row a step, laid out as Gymnasium flattens the observations of a live environment."""
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return as_float32(batch).reshape(len(batch), -1)
    if isinstance(space, spaces.Dict):
        return np.hstack([_flatten(part, batch[key]) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flatten(*pair) for pair in zip(space.spaces, batch, strict=True)])
    return as_float32(np.array([spaces.flatten(space, item) for item in batch]))
