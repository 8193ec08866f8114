"""A plant as a machine that never stops, behind a connection of the user's own kind."""

import time
from itertools import count

import torch

from plants.equations import PLANTS, Plant

# About the sloppy operator's rule, and trips well outside the limits.
FALLBACKS = {
    "sump": {"Valve": "83 + 3 * (Level - 50)", "Pump": "Level > 60"},
    "reactor": {"Cooling": "50 + 6 * (Temperature - Target)"},
    "dryer": {"Burner": "50 + 0.25 * (Feed - 50) + 1.5 * (Moisture - 12)"},
    "drum": {"Feed": "50 + 0.5 * (Steam - 50) - 1.5 * Level"},
    "column": {"Reflux": "50 + 3 * (TopTarget - Top)", "Steam": "50 + 3 * (Bottom - 5)"},
}
LIMITS = {"dryer": {"Moisture": [5, 19]}, "column": {"Top": [87, 103], "Bottom": [-3, 13]}}
TRIPS = {
    "sump": ("Level", 5, 90),
    "reactor": ("Temperature", 0, 100),
    "dryer": ("Moisture", 2, 22),
    "drum": ("Level", -40, 40),
    "column": ("Bottom", -6, 16),
}


def changing(name: str, seed: int, changes_at: int, gain: float) -> Plant:
    """From step `changes_at`, the first lever's effect about its resting place is `gain` times."""
    plant, steps = PLANTS[name](1, seed), count()
    step, rest = plant.step, plant.rest[0]

    def changed(first: torch.Tensor, *others: torch.Tensor) -> None:
        step(first if next(steps) < changes_at else rest + gain * (first - rest), *others)

    plant.step = changed
    return plant


class Live:
    latest: Live

    def __init__(self, plant: str, seed: int, changes_at: int = 0, gain: float = 1.0) -> None:
        self.plant = changing(plant, seed, changes_at, gain)
        self.levers = dict(zip(self.plant.levers, self.plant.rest, strict=True))
        self.steps, self.delays, self.read_at, Live.latest = -1, [], 0.0, self

    def read(self) -> dict[str, float]:
        self.steps += 1
        if self.steps:
            self.plant.step(*torch.tensor([[*self.levers.values()]]).T)
        readings = dict(zip(self.plant.readings, map(float, self.plant.read()), strict=True))
        self.read_at = time.perf_counter()
        return readings | self.levers

    def write(self, levers: dict[str, float]) -> None:
        self.levers = levers
        if self.steps < 10_000:
            self.delays.append(time.perf_counter() - self.read_at)

    def close(self) -> None:
        pass
