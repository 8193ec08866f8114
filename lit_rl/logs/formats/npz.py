"""Reading NumPy archives, under D4RL's names or Stable-Baselines'."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_COLUMNS, MAX_FILE_BYTES, refuse_above
from lit_rl.logs.rows import Rows, after, as_float32, changes, numbered

NAMES = {
    "observations": ("observations", "obs"),
    "actions": ("actions",),
    "next_observations": ("next_observations", "next_obs"),
    "rewards": ("rewards",),
    "terminals": ("terminals", "terminated", "terminations"),
    "timeouts": ("timeouts", "truncated", "truncations"),
    "episode_starts": ("episode_starts",),
    "episode": ("episode",),
}
FLAGS = ("terminals", "timeouts", "episode_starts")


def read_npz(path: Path) -> Rows:
    arrays = _load(path)
    count = len(arrays["observations"])
    terminated, truncated, starts = (
        arrays.get(name, np.zeros(count)).reshape(count) != 0 for name in FLAGS
    )
    starts |= after(terminated | truncated)
    if "episode" in arrays:
        starts |= changes(arrays["episode"].reshape(count))
    rewards, following = arrays.get("rewards"), arrays.get("next_observations")
    return Rows(
        source=str(path),
        files=[path],
        observations=numbered("obs", arrays["observations"]),
        actions=numbered("action", arrays["actions"]),
        rewards=None if rewards is None else as_float32(rewards).reshape(count),
        starts=starts,
        terminated=terminated,
        locate=lambda row: f"{path}, index {row}",
        next_observations=None if following is None else numbered("next_obs", following),
    )


def _load(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    try:
        with ZipFile(path) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            wanted = {
                role: members[name] for role in NAMES for name in NAMES[role] if name in members
            }
            _check_names(path, set(wanted), list(members))
            size = sum(item.file_size for item in wanted.values())
            refuse_above(MAX_FILE_BYTES, size, "bytes unpacked", path)
            for role, item in wanted.items():
                try:
                    arrays[role] = np.lib.format.read_array(archive.open(item), allow_pickle=False)
                except (ValueError, MemoryError) as error:
                    raise UserError(
                        f'{path}, array "{role}": {error}. Pickled objects are never loaded; '
                        "save it as an array of numbers."
                    ) from error
    except (BadZipFile, ZlibError, EOFError) as error:
        raise UserError(f"{path} is damaged, or not an .npz archive: {error}") from error
    _check_shapes(path, arrays)
    return arrays


def _check_names(path: Path, roles: set[str], members: list[str]) -> None:
    if not ({"observations", "actions"} <= roles and roles & {*FLAGS, "episode"}):
        raise UserError(
            f"{path} holds the arrays {', '.join(members) or '(none)'}. A log needs observations "
            "(or obs), actions, and episode bounds: terminals and timeouts, or episode_starts."
        )


def _check_shapes(path: Path, arrays: dict[str, np.ndarray]) -> None:
    observations = arrays["observations"]
    for role, array in arrays.items():
        where = f'{path}, array "{role}"'
        if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
            raise UserError(f"{where} must hold numbers, not {array.dtype} of shape {array.shape}.")
        count = len(observations)
        width = {"observations": None, "actions": None, "next_observations": observations[0].size}
        if len(array) != count or width.get(role, 1) not in (None, array[0].size):
            raise UserError(
                f"{where} has shape {array.shape}, which does not fit observations of shape "
                f"{observations.shape}. Every array needs one entry a step."
            )
        refuse_above(MAX_COLUMNS, array[0].size, "columns", where)
        if role in FLAGS and not np.isin(array, (0, 1)).all():
            raise UserError(f"{where} must hold only 0 and 1, or False and True.")
