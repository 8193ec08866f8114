"""Running the plants: under an operator, a policy, or a controller tuned on their equations."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl
import torch
import yaml
from torch import Tensor

from lit_rl.networks.actor_critic import Actor
from lit_rl.past import Past
from lit_rl.policy.memory import first_state, next_state
from lit_rl.policy.rules import Rules
from plants.equations import Plant

OPERATORS = ("sloppy", "good", "blind")
Control = Callable[[Tensor, Tensor], Tensor]  # from the readings, and where the levers stand


class Run(NamedTuple):
    readings: Tensor  # (steps, copies, columns)
    levers: Tensor
    rewards: Tensor


def settings(kind: type[Plant]) -> dict[str, dict]:
    return {k: v if isinstance(v, dict) else {"range": v} for k, v in kind.levers.items()}


def ranges(kind: type[Plant]) -> Tensor:
    return torch.tensor([x.get("range") or x["values"] for x in settings(kind).values()]).float().T


def run(plant: Plant, control: Control, steps: int, last: Tensor | None = None) -> Run:
    move_costs = torch.tensor([x.get("move_cost", 0.0) for x in settings(type(plant)).values()])
    rows, levers = [], torch.tensor(plant.rest).expand(plant.copies, -1) if last is None else last
    for _ in range(steps):
        readings = torch.stack(plant.read(), 1)
        before, levers = levers, control(readings, levers)
        cost = plant.cost(readings.T, levers.T) + (levers - before).abs() @ move_costs
        plant.step(*levers.T)
        rows.append((readings, levers, -cost))
    return Run(*map(torch.stack, zip(*rows, strict=True)))


def operator(plant: Plant, style: str) -> Control:
    """The sloppy one looks up now and then, and has moods. The good one has only a slight tremor.

    The blind one is a fixed formula, so its log cannot tell what a lever does from why it moved.
    """
    low, high = ranges(type(plant))
    dial = high > 1
    skill, looks, mood_size = {"sloppy": (0, 0.25, 6), "good": (1, 1, 1.5), "blind": (0, 1, 0)}[
        style
    ]
    rng = torch.Generator().manual_seed(plant.rng.initial_seed() + 1)
    mood = torch.zeros(plant.copies, len(low))

    def control(readings: Tensor, last: Tensor) -> Tensor:
        mood.mul_(0.9).add_(torch.randn(mood.shape, generator=rng), alpha=0.44)
        wanted = torch.stack(plant.rule(readings.T, last.T, skill), 1) + mood_size * mood * dial
        looking = torch.rand(plant.copies, 1, generator=rng) < looks
        return torch.where(looking, wanted, last).clamp(low, high)

    return control


def write_log(kind: type[Plant], style: str, seed: int, rows: int, folder: Path) -> Path:
    plant = kind(-(-rows // kind.episode), seed)
    logged = run(plant, operator(plant, style), min(rows, kind.episode))
    table = torch.cat([logged.readings, logged.levers], 2).transpose(0, 1).flatten(0, 1)
    frame = pl.DataFrame(table.numpy(), schema=[*kind.readings, *kind.levers], orient="row")
    frame = frame.with_columns(run=pl.int_range(len(frame)) // kind.episode)
    frame.write_csv(folder / "log.csv", float_precision=3)
    spec = {"files": "log.csv", "episode": "run", "observations": list(kind.readings)}
    spec |= {"actions": kind.levers, "reward": kind.reward}
    (folder / "log.yaml").write_text(
        yaml.safe_dump(spec | ({"limits": kind.limits} if kind.limits else {}), sort_keys=False)
    )
    return folder / "log.yaml"


def with_policy(kind: type[Plant], policy) -> Control:
    """Through `policy.step`, as on a machine."""
    policy.reset()

    def control(readings: Tensor, last: Tensor) -> Tensor:
        columns = torch.cat([readings, last], 1).T.numpy()
        levers = policy.step(dict(zip([*kind.readings, *kind.levers], columns, strict=True)))
        return torch.stack([torch.from_numpy(levers[name]) for name in kind.levers], 1)

    return control


def score(kind: type[Plant], make: Callable[[Plant], Control]) -> tuple[float, float]:
    """The true reward for each step, and the share of the time past a limit, on 200,000 steps."""
    steps = min(kind.episode, 1000)
    plant = kind(200_000 // steps, seed=10**6)
    with torch.no_grad():
        done = run(plant, make(plant), steps)
    return float(done.rewards.mean()), float((past_limits(kind, done.readings) > 0).float().mean())


def past_limits(kind: type[Plant], readings: Tensor) -> Tensor:
    excess = torch.zeros(readings.shape[:2])
    for name, (low, high) in kind.limits.items():
        column = readings[:, :, kind.readings.index(name)]
        excess = excess + (column - column.detach().clamp(low, high)).abs()
    return excess


class Reference(torch.nn.Module):
    """A network on the same readings, held to the same rules and to the levers' range in a log."""

    def __init__(self, kind: type[Plant], logged: Run) -> None:
        super().__init__()
        self.past = Past(kind.readings, tuple(kind.levers), 12, max(12, kind.delay + 7))
        readings, levers = logged.readings.flatten(0, 1), logged.levers.flatten(0, 1)
        self.deviation, self.mean = torch.std_mean(first_state(self.past, readings, levers), 0)
        self.low, self.high = levers.aminmax(dim=0)
        self.rules = Rules(self.past, settings(kind), self.low, self.high)
        self.mu = Actor([len(self.mean), 64, 64], len(self.low), layer_norm=True)
        self.state: Tensor | None = None

    def wish(self, state: Tensor) -> Tensor:
        return self.low.lerp(self.high, (self.mu((state - self.mean) / self.deviation) + 1) / 2)

    def forward(self, readings: Tensor, last: Tensor) -> Tensor:
        if self.state is None:
            self.state = first_state(self.past, readings, last)
        else:
            self.state = next_state(self.past, self.state, last, readings)
        self.wished.append(self.wish(self.state))
        return self.rules(self.wished[-1], self.state)

    def afresh(self, _: Plant | None = None) -> Control:
        self.state, self.wished = None, []
        return self


def tune_reference(kind: type[Plant], logged: Run, updates: int = 400) -> Reference:
    """It first copies the good operator, and then follows the true equations' gradient."""
    torch.manual_seed(0)
    reference, steps = Reference(kind, logged), min(kind.episode, 120 + 2 * kind.delay)
    plant = kind(64, 1)
    shown = run(plant, operator(plant, "good"), steps)
    states = [first_state(reference.past, shown.readings[0], shown.levers[0])]
    for readings, last in zip(shown.readings[1:], shown.levers, strict=False):
        states.append(next_state(reference.past, states[-1], last, readings))
    inputs, actions = torch.cat(states), shown.levers.flatten(0, 1)
    optimizer = torch.optim.Adam(reference.parameters(), 2e-3)
    for rows in torch.randint(len(inputs), (1000, 128)):
        state, start = inputs[rows], reference.past.levers_start
        state[:, start:] = state[:, start:].roll(1, 0)
        error = (reference.wish(state) - actions[rows]) / (reference.high - reference.low)
        optimizer.zero_grad()
        error.square().mean().backward()
        optimizer.step()
    optimizer = torch.optim.Adam(reference.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, updates, pct_start=0.1)
    for update in range(updates):
        done = run(kind(64, 2 + update), reference.afresh(), steps)
        wished = torch.stack(reference.wished)
        beyond = (wished - wished.clamp(reference.low, reference.high)) / (
            reference.high - reference.low
        )
        loss = (
            past_limits(kind, done.readings) - done.rewards
        ).mean() + 0.1 * beyond.square().mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1)
        optimizer.step()
        schedule.step()
    return reference
