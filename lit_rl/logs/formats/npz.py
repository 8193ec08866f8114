"""Reading NumPy archives, under the names that data sets give their arrays."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.formats.roles import FLAGS, find_roles, mark_episodes
from lit_rl.logs.limits import MAX_COLUMNS, MAX_FILE_BYTES, refuse_above
from lit_rl.logs.rows import Rows, as_float32, changes, numbered


def read_npz(path: Path) -> Rows:
    try:
        with ZipFile(path) as archive:
            return _read(path, archive)
    except (BadZipFile, ZlibError, EOFError) as error:
        raise UserError(f"{path} is damaged, or not an .npz archive: {error}") from error


def _read(path: Path, archive: ZipFile) -> Rows:
    members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
    roles = find_roles(members)
    if not (
        {"observations", "actions"} <= set(roles)
        and {*FLAGS, "episode", "next_observations"} & set(roles)
    ):
        raise UserError(
            f"{path} holds the arrays {', '.join(members) or '(none)'}. A log needs observations, "
            "actions, and episode bounds: terminals and timeouts, episode_starts, or "
            "next_observations."
        )
    size = sum(members[name].file_size for names in roles.values() for name in names)
    refuse_above(MAX_FILE_BYTES, size, "bytes unpacked", path)

    def load(
        name: str, shape: tuple[int, ...] | None = None, indices: int | None = None
    ) -> np.ndarray:
        """`shape` is the steps, and the width if that is fixed."""
        where = f'{path}, array "{name}"'
        try:
            array = np.lib.format.read_array(archive.open(members[name]), allow_pickle=False)
        except (ValueError, MemoryError) as error:
            raise UserError(
                f"{where}: {error}. Pickled objects are never loaded; save it as an array of "
                "numbers."
            ) from error
        if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
            raise UserError(f"{where} must hold numbers, not {array.dtype} of shape {array.shape}.")
        refuse_above(MAX_COLUMNS, array[0].size, "columns", where)
        if (
            indices is not None
            and array.dtype.kind in "iu"
            and len(array) < count
            and array.max() > 1
        ):
            array = np.isin(np.arange(count), array.astype(int) - indices)
        if shape and (len(array), array[0].size)[: len(shape)] != shape:
            raise UserError(
                f"{where} has shape {array.shape}, which does not fit observations of shape "
                f"{states.shape}. Every array needs one entry a step."
            )
        return array

    def flags(name: str) -> np.ndarray:
        """Bounds may also be listed: the index of each start, or the index after each end."""
        if name in roles[""]:
            with suppress(UserError):
                return load(name, (count, 1)).ravel()
            return np.empty(0)
        first = name in roles.get("first", ())
        listed = first or (name in roles.get("last", ()) and name.lower().endswith("s"))
        return load(name, (count, 1), int(not first) if listed else None).ravel()

    def optional(role: str, width: int) -> np.ndarray | None:
        return load(roles[role][0], (count, width)) if role in roles else None

    states = load(roles["observations"][0])
    count = len(states)
    rewards, episode = optional("rewards", 1), optional("episode", 1)
    following = optional("next_observations", states[0].size)
    rows = Rows(
        source=str(path),
        files=[path],
        observations=numbered("obs", states),
        actions=numbered("action", load(roles["actions"][0], (count,))),
        rewards=None if rewards is None else as_float32(rewards).ravel(),
        starts=changes(np.zeros(count) if episode is None else episode.ravel()),
        terminated=np.zeros(count, bool),
        locate=lambda row: f"{path}, index {row}",
        next_observations=None if following is None else numbered("next_obs", following),
    )
    mark_episodes(rows, roles, flags)
    return rows
