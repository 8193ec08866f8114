"""What in a log would spoil training."""

from collections.abc import Iterator

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.operator_log import OperatorLog
from lit_rl.logs.recognition.fingerprint import first_copies, hash_rows
from lit_rl.logs.rows import outside_limits
from lit_rl.logs.transitions import ALONE, UNWANTED, find_transitions

SAMPLE = 20_000  # transitions that are enough to find a copy, or a column's usual range
SPIKE_SPANS = 5
MANY_DROPPED = 0.1


def check_trainable(log: OperatorLog) -> None:
    if faults := outside_limits(log.rows):
        raise UserError("\n".join(faults))


def find_problems(log: OperatorLog) -> list[str]:
    """Everything worth a warning, after the faults that `check_trainable` raises."""
    return [
        *outside_limits(log.rows),
        *log.rows.warnings,
        *_constant_columns(log),
        *_coarse_readings(log),
        *copied_actions(log),
        *_spikes(log),
        *_duplicate_episodes(log),
        *_lost_rows(log),
    ]


def copied_actions(log: OperatorLog) -> Iterator[str]:
    sample = _sample(log)
    for action, settings in log.rows.actions.items():
        # Two levers that both rest at 0 are not copies, so only the other rows count.
        active = sample[settings[sample] != np.median(settings[sample])]
        for name, readings in log.rows.observations.items() if len(active) > 1 else ():
            for scale in (1, 100, 0.01):
                same = np.isclose(readings[active], scale * settings[active], rtol=1e-3, atol=0)
                if same.mean() > 0.95:
                    yield (
                        f'The observation "{name}" is a copy of the action "{action}", so a policy '
                        "can read the answer off its input. Take it out of the observations."
                    )


def _constant_columns(log: OperatorLog) -> Iterator[str]:
    for kind, columns, harm in (
        ("action", log.rows.actions, "the log cannot show what it does"),
        ("observation", log.rows.observations, "a policy cannot learn to respond to it"),
    ):
        for name, values in columns.items():
            if (values[log.index] == (first := values[log.index[0]])).all():
                yield f'The {kind} "{name}" never moves from {first:g}, so {harm}.'


def _coarse_readings(log: OperatorLog) -> Iterator[str]:
    for name, column in log.rows.observations.items():
        if (least := np.abs(column[_sample(log)]).min()) >= 2**24:  # where float32 skips integers
            moves = np.abs(np.diff(column[log.index[:SAMPLE]]))
            if np.median(moves) <= 4 * np.spacing(least):
                yield (
                    f'The observation "{name}" is so large that a state rounds it to steps of '
                    f"{np.spacing(least):g}. If it is a counter, observe its difference: "
                    f'`derived: {{rate: "diff({name})"}}`.'
                )


def _spikes(log: OperatorLog) -> Iterator[str]:
    sample = _sample(log)
    for name, column in log.rows.observations.items():
        low, high = np.percentile(column[sample].astype(float), [1, 99])
        values, margin = column[log.index], SPIKE_SPANS * (high - low)
        if margin and len(far := log.index[(values < low - margin) | (values > high + margin)]):
            yield (
                f'{log.rows.locate(far[0])}, column "{name}": {column[far[0]]:g} is far outside '
                f"the usual {low:.4g} to {high:.4g} ({len(far):,} in all). If it is a sensor "
                "fault, fix the cell, or give `missing:` or `valid:` in a spec."
            )


def _duplicate_episodes(log: OperatorLog) -> Iterator[str]:
    rows = log.rows
    original, first_row = first_copies(hash_rows(rows), rows.starts), np.flatnonzero(rows.starts)
    episodes = np.unique(log.episode)
    if len(copies := episodes[original[episodes] != episodes]):
        yield (
            f"The episode at {rows.locate(first_row[copies[0]])} is a duplicate of the one at "
            f"{rows.locate(first_row[original[copies[0]]])} ({len(copies):,} in all), and counts "
            "twice in training. Remove the copy."
        )


def _lost_rows(log: OperatorLog) -> Iterator[str]:
    _, dropped = find_transitions(log.rows)
    for reason, count in dropped.items():
        if reason not in (*log.rows.removed, UNWANTED) and count > MANY_DROPPED * len(log.rows):
            key = "`gap:` or `hold:`" if reason == ALONE else "`hold:`"
            yield (
                f"{count:,} of {len(log.rows):,} rows were dropped: {reason}. If a blank "
                f"means that nothing changed, see {key} in a spec."
            )


def _sample(log: OperatorLog) -> np.ndarray:
    return log.index[:: 1 + len(log) // SAMPLE]
