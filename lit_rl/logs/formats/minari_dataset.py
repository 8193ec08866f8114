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
    match space := dataset.action_space:
        case spaces.Box():
            low, high = space.low, space.high
        case spaces.Discrete():
            low, high = space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            low, high = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            low, high = np.zeros(space.shape), np.ones(space.shape)
        case _:
            raise UserError(f"{source} has {space} actions; a log needs an array of them.")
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
    if np.isfinite([low, high]).all():
        bounds = zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True)
        rows.limits = dict(zip(rows.actions, bounds, strict=True))
        for name, (first, last) in () if isinstance(space, spaces.Box) else rows.limits.items():
            refuse_above(MAX_COLUMNS, last - first + 1, "values of an action", source)
            rows.action_values[name] = np.arange(first, last + 1.0).tolist()
    return rows
