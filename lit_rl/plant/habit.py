"""The operator's rule as a straight line, where a short log shows no more than that."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.logs import OperatorLog
from lit_rl.plant.regression import standardise

FEWEST_ROWS, MOST_ROWS = 20, 2000
FOLDS = 4  # each a long stretch, since an operator's whim outlasts many rows
RIDGES = (1e-2, 1.0, 30.0)
WIDTHS = (0.25, 1.0)  # of a bend, beside the usual squared distance from the middle
BORNE_OUT = 0.8  # of the line's error


class Line(NamedTuple):
    readings: tuple[str, ...]
    middle: Tensor
    slopes: Tensor
    level: Tensor

    def __call__(self, states: Tensor) -> Tensor:
        middle, slopes, level = (own.to(states.device) for own in self[1:])
        return level + (states[:, : len(middle)] - middle) @ slopes


def straight_rule(log: OperatorLog) -> Line | None:
    """None for a long log, or if bends or earlier readings predict a lever clearly better."""
    if log.action_values or not FEWEST_ROWS <= len(log) <= MOST_ROWS:
        return None
    past, count = log.past, len(log.past.readings)
    x, middle, factor = standardise(torch.from_numpy(log.observations[:, : past.levers_start]))
    x, actions = x[:, :-1].double(), torch.from_numpy(log.actions).double()
    now, y = x[:, :count], actions - actions.mean(0)
    errors = _unseen_errors(now @ now.T, y)
    distances = torch.cdist(x, x).square() / x.shape[1]
    bent = torch.cat([_unseen_errors(x @ x.T + (-distances / own).exp(), y) for own in WIDTHS])
    if (bent.amin(0) < BORNE_OUT * errors.amin(0) - 1e-4 * y.var(0)).any():
        return None
    slopes = torch.linalg.solve(now.T @ now + RIDGES[0] * torch.eye(count), now.T @ y).float()
    return Line(
        past.readings, middle[:count], factor[:count, None] * slopes, actions.mean(0).float()
    )


def _unseen_errors(likeness: Tensor, y: Tensor) -> Tensor:
    """By ridge and lever, of kernel regression on the rows that it was not fitted to."""
    errors, rows = torch.zeros(len(RIDGES), y.shape[1], dtype=y.dtype), torch.arange(len(y))
    for unseen in rows.tensor_split(FOLDS):
        seen = rows[~torch.isin(rows, unseen)]
        among, across = (1 + likeness[own][:, seen] for own in (seen, unseen))
        for error, ridge in zip(errors, RIDGES, strict=True):
            weights = torch.linalg.solve(among + ridge * torch.eye(len(seen)), y[seen])
            error += (across @ weights - y[unseen]).square().sum(0) / len(y)
    return errors
