"""Reading a Minari dataset that is on this machine."""

import json
import math
import os
from pathlib import Path

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_COLUMNS, MAX_VALUES, refuse_above
from lit_rl.logs.rows import Rows, after, as_float32, numbered


def find_minari(name: Path) -> Path | None:
    """The data folder of a dataset, given as a folder or as a local id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    folders = (name, name / "data", root / name / "data")
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path, source: str) -> Rows:
    from lit_rl.envs.interface import describe_observations
    from lit_rl.envs.observations import flatten

    try:
        import minari
        from gymnasium import spaces

        # Without its spaces, Minari would run whatever code the dataset names as its environment.
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("its metadata.json lacks observation_space or action_space")
        dataset = minari.MinariDataset(folder)
    except ImportError as error:
        raise UserError(f'{source} needs Minari: pip install "lit-rl[minari]"') from error
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(f"{source} is not a Minari dataset that can be read: {error}") from error
    action_space = dataset.action_space
    if not isinstance(
        action_space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise UserError(f"{source} has {action_space} actions; a log needs an array of them.")
    if not dataset.total_steps:
        raise UserError(f"{source} has no steps.")
    try:
        form = describe_observations(dataset.observation_space)
    except UserError as error:
        raise UserError(f"{source}: {str(error).removeprefix('env.id: ')}") from error
    width = math.prod(form["observation_shape"])
    layout = form.get("layout") or {"shape": form["observation_shape"]}
    refuse_above(MAX_COLUMNS, width, "columns", source)
    refuse_above(MAX_VALUES, dataset.total_steps * width, "values", source)

    episodes = [episode for episode in dataset.iterate_episodes() if len(episode)]
    states = [flatten(layout, each.observations) for each in episodes]
    terminated = np.concatenate([each.terminations for each in episodes]).astype(bool)
    ends = terminated.copy()
    ends[np.cumsum([len(each) for each in episodes]) - 1] = True
    rows = Rows(
        source=source,
        files=[file for file in folder.rglob("*") if file.is_file()],
        observations=numbered("obs", np.concatenate([each[:-1] for each in states])),
        actions=numbered("action", np.concatenate([each.actions for each in episodes])),
        rewards=as_float32(np.concatenate([each.rewards for each in episodes])),
        starts=after(ends),
        terminated=terminated,
        locate=lambda row: f"{source}, step {row}",
        next_observations=numbered("next_obs", np.concatenate([each[1:] for each in states])),
    )
    if isinstance(action_space, spaces.Box):
        if not action_space.is_bounded():
            return rows
        low, high = action_space.low, action_space.high
    else:
        sizes = (
            2
            if isinstance(action_space, spaces.MultiBinary)
            else getattr(action_space, "nvec", None)
        )
        low = np.broadcast_to(getattr(action_space, "start", 0), action_space.shape)
        high = low + (action_space.n if sizes is None else sizes) - 1
        refuse_above(MAX_COLUMNS, (high - low).max() + 1, "values of an action", source)
    bounds = zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True)
    rows.limits = dict(zip(rows.actions, bounds, strict=True))
    if not isinstance(action_space, spaces.Box):
        rows.action_values = {
            x: np.arange(a, b + 1.0).tolist() for x, (a, b) in rows.limits.items()
        }
    return rows
