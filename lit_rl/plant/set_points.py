"""Telling the readings that no lever moves by their looks: set points, recipes and clocks."""

import math

import torch
from torch import Tensor

from lit_rl.logs.rows import latest
from lit_rl.plant.tape import Tape

SELDOM = 0.1  # of the rows
FIRM = 0.05  # of the range that a lever was used in
FEWEST_BATCHES = 5
ALIKE = 1e-3  # of a column's deviation


def find_set_points(tape: Tape, changes: Tensor, errors: Tensor) -> Tensor:
    """`errors` are what a straight line misses of some rows' `changes`, in their deviations."""
    worded = torch.tensor([name in tape.task.worded for name in tape.names])
    return worded | _jumps(tape, changes, errors) | _ramps(tape) | _repeats(tape)


def _jumps(tape: Tape, changes: Tensor, errors: Tensor) -> Tensor:
    """Seldom, far and unforeseeably. A coarse sensor also moves seldom, but by small steps."""
    moves = changes != 0
    jumps = changes.abs().where(moves, math.nan).nanmedian(0).values
    far = ~(jumps < 0.3 * tape.readings.std(0))
    unforeseen = ~moves.any(0) | (errors.square().mean(0) > 0.8)
    return (moves.float().mean(0) < SELDOM) & far & unforeseen


def _ramps(tape: Tape) -> Tensor:
    """Along straight lines, which bend far less often than any lever makes a firm move."""
    follows = torch.from_numpy(~tape.log.breaks[1:])
    changes = tape.after - tape.readings
    rounding = 4 * torch.finfo().eps * tape.after.abs().amax(0)
    bends = (changes.diff(dim=0)[follows].abs() > rounding).float().mean(0)
    # A lever that creeps would bend what integrates it by less than the rounding.
    firm = FIRM * (tape.levers.amax(0) - tape.levers.amin(0))
    rarest = (tape.levers.diff(dim=0)[follows].abs() > firm).float().mean(0).min()
    return ((changes.abs() > 100 * rounding).float().mean(0) > SELDOM) & (
        bends < rarest * SELDOM / 2
    )


def _repeats(tape: Tape) -> Tensor:
    """Alike in each episode, though the levers were not."""
    log = tape.log
    age = torch.from_numpy(log.index - latest(log.rows.starts)[log.index])
    counts = age.bincount()
    shared = counts[age] >= FEWEST_BATCHES
    if shared.float().mean() < 0.5:
        return torch.tensor(False)

    def is_alike(columns: Tensor) -> Tensor:
        totals = torch.zeros(len(counts), columns.shape[1], dtype=torch.float64)
        means = totals.index_add_(0, age, columns.double()) / counts.clamp(min=1)[:, None]
        return (columns - means[age])[shared].std(0) <= ALIKE * columns.std(0)

    return is_alike(tape.after) & ~is_alike(tape.levers).any()
