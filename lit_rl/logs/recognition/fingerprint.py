"""Recognising data by its values, whatever file it is in.

A fingerprint holds a hash of each stretch of consecutive rows. Stretches have lengths that are
powers of two, so one pass per length finds all of them, wherever they lie in another log.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any

import numpy as np

from lit_rl.logs.rows import Rows, latest

# Pairs of a stretch's length and the hashes, in base64; then, after 0.3.0, a dict of landmarks.
Fingerprint = list[Any]

SHORTEST_STRETCH = 32  # long enough that a steady plant seldom repeats one by chance
MOST_STRETCHES = 4096  # above this they grow longer, to keep a checkpoint small
_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(rows: Rows) -> np.ndarray:
    hashes = np.ones(len(rows), np.uint64)
    for values in (*rows.observations.values(), *rows.actions.values()):
        canonical = np.where(np.isfinite(values), values + 0, np.inf)  # -0 + 0 is 0
        hashes = combine(hashes, canonical.view(np.uint32))
    return hashes


def take_fingerprint(hashes: np.ndarray, starts: np.ndarray, index: np.ndarray) -> Fingerprint:
    """Covers exactly the rows in `index`. No stretch leaves its episode, since episodes move."""
    opens_run = (np.diff(index, prepend=-2) != 1) | starts[index]
    run = np.cumsum(opens_run) - 1
    run_length = np.bincount(run)[run]
    position = np.arange(len(index)) - latest(opens_run)
    longest = max(SHORTEST_STRETCH, len(index) // MOST_STRETCHES)
    stretch = 2 ** np.log2(np.minimum(run_length, longest)).astype(int)
    left = run_length - position
    # A run's last stretch ends where the run does, and may overlap the one before it.
    opens = ((position % stretch == 0) & (left > stretch)) | (left == stretch)
    first, lengths = index[opens], stretch[opens]
    return [
        [length, b64encode(np.unique(windows[chosen]).astype("<u8").tobytes()).decode()]
        for length, windows in _windows(hashes, lengths.max(initial=0))
        if len(chosen := first[lengths == length])
    ]


def covered_rows(hashes: np.ndarray, fingerprints: list[Fingerprint]) -> np.ndarray:
    known: dict[int, bytes] = {}
    for fingerprint in fingerprints:
        for length, encoded in (part for part in fingerprint if not isinstance(part, dict)):
            known[length] = known.get(length, b"") + b64decode(encoded)
    edges = np.zeros(len(hashes) + 1, np.int32)
    for length, windows in _windows(hashes, max(known, default=0)):
        if length in known:
            table = np.sort(np.frombuffer(known[length], "<u8"))
            found = np.flatnonzero(table[np.searchsorted(table[:-1], windows)] == windows)
            edges[found] += 1
            edges[found + length] -= 1
    return np.cumsum(edges[:-1]) > 0


def first_copies(hashes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each episode, the first episode that has the same rows: mostly itself."""
    position = (np.arange(len(hashes)) - latest(starts)).astype(np.uint64)
    totals = np.add.reduceat(combine(hashes, position), np.flatnonzero(starts))
    _, first, inverse = np.unique(totals, return_index=True, return_inverse=True)
    return first[inverse]


def _windows(hashes: np.ndarray, longest: int) -> Iterator[tuple[int, np.ndarray]]:
    """The hash of the 1, 2, 4... rows that begin at each row."""
    length = 1
    while length <= longest:
        yield length, hashes
        hashes = combine(hashes[:-length], hashes[length:])
        length *= 2


def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    mixed = first * _ODD
    mixed ^= second
    mixed *= _ODD
    mixed ^= mixed >> np.uint64(32)
    return mixed
