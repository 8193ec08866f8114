"""Recognising rows that were rounded, resampled or given other columns, which no hash survives.

A fingerprint keeps the values of some rows, its landmarks. Another log holds the same data where
it passes several landmarks in their order and at their pace.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from lit_rl.logs.recognition.fingerprint import combine
from lit_rl.logs.rows import Rows, changes

Landmarks = dict[str, Any]
Pairing = list[tuple[np.ndarray, np.ndarray]]  # for each column: landmarks' values, the log's

MOST_LANDMARKS, MOST_COLUMNS = 4096, 6
FEWEST_IN_A_ROW = 5  # landmarks; a plant passes fewer by chance


def take_landmarks(rows: Rows, index: np.ndarray) -> Landmarks:
    columns = rows.observations | rows.actions
    if len(index) > MOST_LANDMARKS:  # at random, since a longer period could miss every even row
        inner = np.random.default_rng(0).choice(index[1:-1], MOST_LANDMARKS - 2, replace=False)
        index = np.r_[index[0], np.sort(inner), index[-1]]
    names = sorted(columns, key=lambda name: -len(np.unique(columns[name][index])))[:MOST_COLUMNS]
    return {
        "columns": list(columns),
        "rows": b64encode(index.astype("<i4").tobytes()).decode(),
        "values": {
            name: b64encode(columns[name][index].astype("<f4").tobytes()).decode() for name in names
        },
    }


def rows_passing(rows: Rows, landmarks: Landmarks, known: np.ndarray) -> np.ndarray:
    """True on the rows that follow the landmarks. Hashes have settled those that are `known`."""
    place = np.frombuffer(b64decode(landmarks["rows"]), "<i4").astype(np.int64)
    for pairing in _pairings(rows, landmarks) if len(place) >= FEWEST_IN_A_ROW else ():
        row, landmark = _meetings(pairing)
        linked = _links(row, landmark, place)
        if linked.any():
            return _spans(rows, row, place[landmark], linked, place[[0, -1]], known)
    return np.zeros(len(rows), bool)


def _pairings(rows: Rows, landmarks: Landmarks) -> Iterator[Pairing]:
    """Which column is which: by name, by position, by values; then without one that has changed."""
    columns = rows.observations | rows.actions
    kept = {name: np.frombuffer(b64decode(x), "<f4") for name, x in landmarks["values"].items()}
    distinct = {name: np.unique(values[np.isfinite(values)]) for name, values in columns.items()}
    steps = {name: _last_digit(values) for name, values in distinct.items()}
    own_steps = {name: _last_digit(np.unique(values)) for name, values in kept.items()}

    def rounded(old: str, new: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = max(own_steps[old], steps[new])
        return _in_steps(kept[old], step), _in_steps(values, step)

    def overlap(old: str, new: str) -> float:
        ours, theirs = rounded(old, new, distinct[new])
        found, by_chance = (_is_among(theirs, ours + shift).mean() for shift in (0, 3))
        return found - by_chance

    majority = min(len(kept), len(columns)) // 2 + 1
    by_name = {old: new for old in kept for new in columns if old.casefold() == new.casefold()}
    guesses = [by_name]
    if len(columns) == len(landmarks["columns"]):
        renamed = dict(zip(landmarks["columns"], columns, strict=True))
        guesses.append({old: renamed[old] for old in kept})
    best = {old: max((overlap(old, new), new) for new in columns) for old in kept}
    by_values = {old: new for old, (share, new) in best.items() if share > 0.1}
    guesses += [by_values] * (len(by_values) >= majority)
    for i, guess in enumerate(guesses):
        if guess and guess not in guesses[:i]:
            pairing = [rounded(old, new, columns[new]) for old, new in guess.items()]
            yield pairing
            if len(pairing) > majority:
                yield from map(list, combinations(pairing, len(pairing) - 1))


def _last_digit(distinct: np.ndarray) -> float:
    """The power of ten to which these sorted values were rounded, or their sixth digit."""
    largest = np.sort(np.abs(distinct.astype(float)))[-max(8, len(distinct) // 20) :][:256]
    if not largest.any():
        return 1
    finest = np.floor(np.log10(np.median(largest[largest > 0]))) - 5
    for step in 10.0 ** np.arange(0, finest, -1):
        if np.isclose(largest, np.round(largest / step) * step, rtol=1.2e-7, atol=0).mean() > 0.9:
            return step
    return 10.0**finest


def _in_steps(values: np.ndarray, step: float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.rint(values.astype(float) / step).astype(np.int64)


def _is_among(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered[:-1], values)] == values


def _meetings(pairing: Pairing) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal a landmark, and which one. Values that often recur show nothing."""
    ours, theirs = (np.ones(len(side), np.uint64) for side in pairing[0])
    for old, new in pairing:
        ours, theirs = combine(ours, old.view(np.uint64)), combine(theirs, new.view(np.uint64))
    keys, first = np.unique(ours, return_index=True)
    row = np.flatnonzero(_is_among(keys, theirs) & changes(theirs))
    landmark = first[np.searchsorted(keys, theirs[row])]
    times_met = np.bincount(landmark, minlength=1)
    rare = times_met[landmark] <= (np.percentile(times_met[times_met > 0], 25) if len(row) else 0)
    return row[rare], landmark[rare]


def _links(row: np.ndarray, landmark: np.ndarray, place: np.ndarray) -> np.ndarray:
    """For each meeting but the last, whether it and the next belong to a chain."""
    rows, places, skipped = np.diff(row), np.diff(place[landmark]), np.diff(landmark)
    linked = (skipped > 0) & (skipped <= 8 + len(place) // 8)
    if not linked.any():
        return linked
    pace = np.median(rows[linked] / places[linked])
    linked &= np.abs(rows - pace * places) <= 1.5 + 0.3 * rows
    chain = np.cumsum(~linked)
    return linked & (np.bincount(chain, linked)[chain] >= FEWEST_IN_A_ROW - 1)


def _spans(
    rows: Rows,
    row: np.ndarray,
    place: np.ndarray,
    linked: np.ndarray,
    bounds: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    """A chain goes on a little beyond its ends, since only some of the landmarks are met."""
    start = np.flatnonzero(linked)
    stop = start + 1
    length = int((row[stop] - row[start]).sum())
    pace, reach = length / int((place[stop] - place[start]).sum()), 8 * length / len(start)

    def onward(places_left: np.ndarray) -> np.ndarray:
        return np.rint(np.minimum(reach, pace * places_left)).astype(int)

    low = row[start] - onward(place[start] - bounds[0])
    high = row[stop] + onward(bounds[1] - place[stop])
    first_rows, episode = np.append(np.flatnonzero(rows.starts), len(rows)), rows.episode
    low = np.maximum(low, first_rows[episode[row[start]]])
    high = np.minimum(high + 1, first_rows[episode[row[stop]] + 1])
    unsettled = ~(known[row[start]] & known[row[stop]])
    opened, closed = (np.bincount(x[unsettled], minlength=len(rows) + 1) for x in (low, high))
    return np.cumsum(opened - closed)[:-1] > 0
