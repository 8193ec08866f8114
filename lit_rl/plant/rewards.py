"""The reward along a rollout: by the spec's formula if there is one, or else as learned."""

import ast
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.plant.regression import Regression, Units, Worlds, checked_rows, standardise
from lit_rl.plant.tape import Tape

# From readings, levers and next readings, each (steps, worlds, stretches, columns).
type Reward = Callable[[Tensor, Tensor, Tensor, Worlds], Tensor]

FEW_READINGS = 8
THRIFT, MOST_USE = 2e-3, 0.9
SOFTNESS = 0.1  # of the spread of what is compared
TINY = 1e-12


def find_reward(tape: Tape, members: int, updates: int, rng: torch.Generator) -> Reward:
    formula = ByFormula(tape)
    return formula if tape.task.reward and formula.holds() else Learned(tape, members, updates, rng)


class Learned:
    def __init__(self, tape: Tape, members: int, updates: int, rng: torch.Generator) -> None:
        assert tape.rewards is not None
        self.worst, self.best = map(float, tape.rewards.aminmax())
        rows = tape.sample(100_000)
        self.used: Tensor | slice = slice(None)
        inputs = self._inputs(tape.readings[rows], tape.levers[rows], tape.after[rows])
        if len(tape.names) > FEW_READINGS:
            self.used = _needed(inputs, tape.rewards[rows, None], len(tape.lever_names), rng)
            inputs = inputs[:, self.used]
        spans = torch.zeros(inputs.shape[1])
        spans[-tape.levers.shape[1] :] = tape.lever_spans
        targets, summary = tape.rewards[rows, None], torch.eye(len(spans))
        self.fit = Regression(inputs, targets, spans, summary, members, updates, rng, 64, wary=True)

    def __call__(self, readings: Tensor, levers: Tensor, after: Tensor, worlds: Worlds) -> Tensor:
        inputs = self._inputs(readings, levers, after).transpose(0, 1)
        rewards = self.fit.versions(worlds)(inputs.flatten(1, 2))
        rewards = rewards.clamp(2 * self.worst - self.best, self.best)  # a guess may be wild
        return rewards.view(inputs.shape[:3]).transpose(0, 1)

    def _inputs(self, readings: Tensor, levers: Tensor, after: Tensor) -> Tensor:
        return torch.cat([after, after - readings, levers], -1)[..., self.used]


@torch.no_grad()
def _needed(inputs: Tensor, rewards: Tensor, levers: int, rng: torch.Generator) -> Tensor:
    """The levers, and the fewest others. Among many, some go with the reward only because of how
    the operator acts, and a policy would learn to move those instead of earning it."""
    x, y = standardise(inputs)[0][:, :-1], standardise(rewards)[0][:, :-1]
    units = Units(1, (x.shape[1], 32, 1), rng, THRIFT)
    units.train(x, y, checked_rows(len(x)), 3000, rng)
    use, order = units.use()[:-levers].sort(descending=True)
    count = int((use.cumsum(0) < MOST_USE * use.sum()).sum()) + 1
    return torch.cat([order[:count], torch.arange(x.shape[1] - levers, x.shape[1])])


class ByFormula:
    """A comparison gives 0 or 1, as in the log, but has the gradient of a smooth step."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.task = tape, tape.task

    def __call__(self, readings: Tensor, levers: Tensor, after: Tensor, _: Any = None) -> Tensor:
        assert self.task.reward
        # One more row than steps, for `next`.
        series = (torch.cat([readings, after[-1:]]), torch.cat([levers, levers[-1:]]))
        names = *self.tape.names, *self.tape.lever_names
        known = dict(zip(names, (*series[0].unbind(-1), *series[1].unbind(-1)), strict=True))

        @cache
        def column(name: str) -> Tensor:
            return known[name] if name in known else work_out(self.task.derived[name])

        def work_out(formula: Any) -> Tensor:
            result = formula.work_out(OPERATORS, FUNCTIONS, column, _number)
            return result.expand(series[0].shape[:-1])

        rewards = work_out(self.task.reward)
        for name, cost in self.task.move_costs.items():
            rewards = rewards - cost * _diff(column(name)).abs()
        return rewards[:-1].nan_to_num(0, 0, 0)

    def holds(self) -> bool:
        """Whether it gives the log's rewards back. In float32 a large counter's steps are lost."""
        tape = self.tape
        assert tape.rewards is not None
        rows, going = tape.draw(np.random.default_rng(0), 32, 400)
        ours = self(tape.readings[rows], tape.levers[rows], tape.after[rows])
        errors = (ours - tape.rewards[rows])[going].abs()
        return bool(errors.quantile(0.75) <= 0.02 * tape.rewards.std() + TINY)


def _number(value: float) -> Tensor:
    return torch.tensor(float(value))


def _lag(x: Tensor, rows: Any = 1) -> Tensor:
    return x[(torch.arange(len(x)) - int(rows)).clamp(min=0)] if x.ndim else x


def _diff(x: Tensor, rows: Any = 1) -> Tensor:
    return x - _lag(x, rows)


def _mean(x: Tensor, rows: Any) -> Tensor:
    if not x.ndim:
        return x
    totals = (x - x[:1]).cumsum(0)
    return x[:1] + _diff(totals, rows) / rows


def _above(x: Tensor, y: Tensor, hard: Callable = torch.gt) -> Tensor:
    gap = x - y
    if not gap.requires_grad:
        return hard(x, y).float()
    soft = (gap / (SOFTNESS * gap.detach().std() + TINY)).sigmoid()
    return hard(x, y) + (soft - soft.detach())


def _equal(x: Tensor, y: Tensor) -> Tensor:
    """As for an on/off lever: more likely on the side where the value lies from the usual one."""
    gap = x - y
    usual = gap.detach()
    slope = -torch.where(usual == 0, usual.mean(), usual).sign() / (usual.abs().max() + TINY)
    return (x == y) + slope * (gap - usual)


def _truth(x: Tensor) -> Tensor:
    return (x != 0) + (x - x.detach()) * ((x == 0) | (x == 1))


def _power(x: Tensor, y: Tensor) -> Tensor:
    is_whole = not y.ndim and y == y.round()
    return x ** int(y) if is_whole else x.clamp(min=TINY) ** y


FUNCTIONS: dict[str, Callable] = {
    "abs": torch.abs,
    "sqrt": lambda x: x.clamp(min=TINY).sqrt(),
    "exp": lambda x: x.clamp(max=80).exp(),
    "log": lambda x: x.clamp(min=TINY).log(),
    "min": lambda *values: reduce(torch.minimum, values),
    "max": lambda *values: reduce(torch.maximum, values),
    "clip": lambda x, low, high: x.maximum(low).minimum(high),
    "lag": _lag,
    "diff": _diff,
    "mean": _mean,
    "next": lambda x: torch.cat([x[1:], x[-1:]]) if x.ndim else x,
}
OPERATORS: dict[type, Callable] = {
    ast.Add: torch.add,
    ast.Sub: torch.sub,
    ast.Mult: torch.mul,
    ast.Div: torch.div,
    ast.USub: torch.neg,
    ast.UAdd: torch.positive,
    ast.Not: lambda x: 1 - _truth(x),
    ast.Pow: _power,
    ast.Lt: lambda x, y: _above(y, x),
    ast.LtE: lambda x, y: _above(y, x, torch.ge),
    ast.Gt: _above,
    ast.GtE: lambda x, y: _above(x, y, torch.ge),
    ast.Eq: _equal,
    ast.NotEq: lambda x, y: 1 - _equal(x, y),
    ast.And: lambda x, y: _truth(x) * _truth(y),
    ast.Or: lambda x, y: 1 - (1 - _truth(x)) * (1 - _truth(y)),
}
