"""Finding how much of the past it takes to tell what the plant does next."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.past import Past
from lit_rl.plant.regression import (
    Units,
    checked_rows,
    moments,
    off_the_line,
    ridges,
    standardise,
    trust,
)
from lit_rl.plant.set_points import find_set_points
from lit_rl.plant.tape import Tape

READING_DEPTHS = (0, 1, 2, 4, 8, 12, 16, 24, 32)
LEVER_DEPTHS = (*READING_DEPTHS, 48, 64, 96, 128)
MOST_COLUMNS = 200  # of readings, and as many of levers
ROWS_FOR_EACH_COLUMN = 25
EXACT = 1e-3  # of the variance of a reading's change: less error than this is not worth a column
DISTURBED = 0.01  # likewise


class History(NamedTuple):
    past: Past
    gain: float  # the most that it explains of any reading's change, beyond what the present does
    given: Tensor  # the readings that nothing moves, such as set points


@torch.no_grad()
def find_history(tape: Tape) -> History:
    """By Akaike's criterion, among straight lines that also have a network's view of the present.

    Without that view, the past would be used to make up for a bend that the present explains.
    """
    rows, count = tape.sample(30_000), len(tape.names)
    room = min(MOST_COLUMNS, len(rows) // (2 * ROWS_FOR_EACH_COLUMN))
    depths = [
        [d for d in own if not d or (d * len(names) <= room and 2 * d <= tape.usual_length)]
        for own, names in ((READING_DEPTHS, tape.names), (LEVER_DEPTHS, tape.lever_names))
    ]
    widest = tape.past(depths[0][-1], depths[1][-1])
    changes = (tape.after - tape.readings)[rows]
    x, y = standardise(tape.inputs(rows, widest))[0], standardise(changes)[0][:, :-1]
    is_lever = torch.arange(x.shape[1] - 1) >= widest.levers_start
    errors = off_the_line(x, y, is_lever)
    given = find_set_points(tape, changes, errors)
    y = y * ~given

    present = [*range(count), *range(len(widest.names), x.shape[1])]
    x = torch.cat([x, _bends(x[:, present], y, is_lever[present[:-1]])], 1)
    ridge = torch.cat([ridges(is_lever), torch.full((x.shape[1] - len(is_lever) - 1,), 1e-5)])
    weights = trust(errors * ~given)
    gram, products = moments(x, y, weights)
    squares = (weights @ y.square() / weights.sum()).double()

    def unexplained(past: Past) -> Tensor:
        used = torch.tensor([*past.places_in(widest), *range(len(widest.names), len(gram))])
        line = torch.linalg.solve(gram[used][:, used] + ridge[used].diag(), products[used])
        return (squares - (line * products[used]).sum(0)).clamp(min=0)

    left = {past: unexplained(past) for past in (tape.past(*pair) for pair in product(*depths))}
    moving = max(1, int(y.any(0).sum()))

    def criterion(past: Past) -> float:
        return len(x) * float(left[past].clamp(min=EXACT).log().sum()) + 2 * moving * len(
            past.names
        )

    best = min(left, key=criterion)
    if left[best].max() > DISTURBED:
        # An operator who follows a formula of the last steps, as a PID loop does, lets a shorter
        # model fit as well with the wrong effects. With those steps in it, the doubt shows.
        best = best.at_least(*(min(2, depth) for depth in widest.depths))
    return History(best, float((left[tape.past(0, 0)] - left[best]).max()), given)


def _bends(x: Tensor, y: Tensor, is_lever: Tensor) -> Tensor:
    rng, rest = torch.Generator().manual_seed(0), off_the_line(x, y, is_lever)
    units = Units(1, (x.shape[1], 64, y.shape[1]), rng)
    units.train(x, rest / rest.std(0).clamp(min=3e-3), checked_rows(len(x)), 1000, rng)
    return units.hidden(x)[0]


def summary_of(past: Past) -> Tensor:
    """Turns a model's inputs into the present and, beside it, means over spans of the past that
    double in length. Networks would find patterns in the noise of each single step."""
    identity = torch.eye(len(past.names) + len(past.levers))
    readings = identity[: past.levers_start].unflatten(0, (-1, len(past.readings)))
    levers = identity[past.levers_start :].unflatten(0, (-1, len(past.levers))).roll(1, 0)
    columns = []
    for by_age, relative in ((readings, 1), (levers, 0)):
        edges = [2**i + 1 for i in range(8) if 2**i + 1 < len(by_age)]
        spans = by_age.tensor_split([1, *edges])[1:] if len(by_age) > 1 else ()
        columns += [by_age[0], *(span.mean(0) - relative * by_age[0] for span in spans)]
    return torch.cat(columns).T
