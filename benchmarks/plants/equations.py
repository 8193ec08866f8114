"""Six plants. Each steps a batch of copies in torch, so a controller can be tuned on it too."""

from collections import deque

import torch
from torch import Tensor


class Plant:
    """Levers run from 0 to 100, or are on and off. `rule` is how an operator thinks."""

    readings: tuple[str, ...]
    levers: dict[str, object]  # as in a spec
    reward: str
    limits: dict[str, list] = {}  # noqa: RUF012
    episode = 2000  # steps
    delay = 0  # of the first lever

    def __init__(self, copies: int, seed: int) -> None:
        self.copies, self.rng = copies, torch.Generator().manual_seed(seed)
        self.begin()

    def noise(self, size: float = 1.0) -> Tensor:
        return size * torch.randn(self.copies, generator=self.rng)

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.copies, generator=self.rng)

    def drift(self, x: Tensor, mean: float, size: float, steps: float) -> Tensor:
        return x + (mean - x) / steps + self.noise(size * (2 / steps) ** 0.5)

    def jump(self, x: Tensor, low: float, high: float, steps: float) -> Tensor:
        return torch.where(self.between(0, steps) < 1, self.between(low, high).round(decimals=1), x)

    def pipe(self, value: float) -> deque:
        return deque([torch.full((self.copies,), value)] * self.delay)

    def full(self, value: float) -> Tensor:
        return torch.full((self.copies,), value)


class Sump(Plant):
    """Integrating: a level, with a valve, and a booster pump that is on or off."""

    readings = "Level", "Inflow"
    levers = {  # noqa: RUF012
        "Valve": {"range": [0, 100], "max_step": 10},
        "Pump": {"values": [0, 1], "min_hold": 5},
    }
    reward = "-abs(Level - 50) / 5 - 0.2 * Pump"
    limits = {"Level": [None, 75]}  # noqa: RUF012

    def begin(self):
        self.level, self.inflow, self.leak = (
            self.between(42, 58),
            1 + self.noise(0.3),
            self.noise(0.05),
        )
        self.flow, self.rest = self.full(0.9), [75.0, 0.0]

    def read(self):
        return self.level + self.noise(0.15), self.inflow + self.noise(0.02)

    def step(self, valve, pump):
        self.flow = self.flow + 0.5 * (1.2 * valve / 100 + 0.8 * pump - self.flow)
        self.level = (self.level + 0.8 * (self.inflow - self.flow + self.leak)).clamp(0, 100)
        self.inflow = self.drift(self.inflow, 1, 0.3, 60).clamp(0.2, 1.8)
        self.leak = self.drift(self.leak, 0, 0.05, 200)

    def cost(self, now, levers):
        return (now[0] - 50).abs() / 5 + 0.2 * levers[1]

    def rule(self, now, last, skill):
        level, inflow = now
        need = 1 + skill * (inflow - 1) + (0.025 + 0.1 * skill) * (level - 50)
        pump = (need > 1.25 - 0.2 * last[1]).float()
        return (need - 0.8 * pump) / 1.2 * 100, pump


class Reactor(Plant):
    """Unstable: the hotter it is, the more heat it makes. The feed pays, and makes heat too."""

    readings = "Temperature", "Jacket", "Target"
    levers = {"Cooling": [0, 100]}  # noqa: RUF012
    reward = "-(Temperature - Target) ** 2 / 4"
    limits = {"Temperature": [None, 92]}  # noqa: RUF012

    def begin(self):
        self.target = self.between(77, 83).round(decimals=1)
        self.heat, self.temperature = self.noise(0.08), self.target + self.noise()
        self.jacket, self.rest = self.full(50.0), [50.0]

    def read(self):
        return self.temperature + self.noise(0.05), self.jacket + self.noise(0.1), self.target

    def step(self, cooling):
        made = 1.5 * ((self.temperature - 80).clamp(max=25) / 20).exp() + self.heat
        self.temperature = (
            self.temperature + made - 0.05 * (self.temperature - self.jacket)
        ).clamp(20, 120)
        self.jacket = self.jacket + 0.3 * (90 - 0.8 * cooling - self.jacket)
        self.heat, self.target = (
            self.drift(self.heat, 0, 0.08, 40),
            self.jump(self.target, 77, 83, 150),
        )

    def cost(self, now, levers):
        return (now[0] - now[2]) ** 2 / 4

    def rule(self, now, last, skill):
        temperature, jacket, target = now
        error = (4 + 7.5 * skill) * (temperature - target)
        return (50 + 0.6 * (target - 80) + error + skill * (jacket - 50),)


class Dryer(Plant):
    """Long dead time: the burner acts on the moisture 25 steps later, and less as it opens."""

    readings = "Moisture", "Feed"
    levers = {"Burner": {"range": [0, 100], "move_cost": 0.005}}  # noqa: RUF012
    reward = "-abs(Moisture - 12)"
    delay = 25

    def begin(self):
        self.feed, self.air = self.between(35, 65), self.noise(0.5)
        self.moisture, self.rest = 12 + self.noise(), [50.0]
        self.burnt, self.fed = self.pipe(50.0), deque([self.feed] * 30)

    def read(self):
        return self.moisture + self.noise(0.1), self.feed + self.noise(0.3)

    def step(self, burner):
        self.burnt.append(burner)
        self.fed.append(self.feed)
        heat = (self.burnt.popleft() - 50) / 50
        settled = 12 + 0.2 * (self.fed.popleft() - 50) - 9 * heat + 2 * heat**2 + self.air
        self.moisture = self.moisture + (settled - self.moisture) / 8
        self.feed = self.drift(self.feed, 50, 9, 100)
        self.air = self.drift(self.air, 0, 0.5, 300)

    def cost(self, now, levers):
        return (now[0] - 12).abs()

    def rule(self, now, last, skill):
        moisture, feed = now
        return (50 + (0.25 + 0.85 * skill) * (feed - 50) + 1.5 * (moisture - 12),)


class Drum(Plant):
    """Inverse response: cold feed water first shrinks a boiler's level, and only then raises it."""

    readings = "Level", "Steam"
    levers = {"Feed": {"range": [0, 100], "max_step": 8}}  # noqa: RUF012
    reward = "-Level ** 2 / 25"
    limits = {"Level": [-25, 25]}  # noqa: RUF012

    def begin(self):
        self.steam, self.mass, self.swell = self.between(40, 60), self.noise(3), self.full(0.0)
        self.blowdown, self.rest = self.noise(1.5), [50.0]

    def read(self):
        return self.mass + self.swell + self.noise(0.2), self.steam + self.noise(0.4)

    def step(self, feed):
        surplus = feed - self.steam + self.blowdown
        self.mass = (self.mass + 0.03 * surplus).clamp(-60, 60)
        self.swell = self.swell + (-0.3 * surplus - self.swell) / 5
        self.steam, self.blowdown = (
            self.drift(self.steam, 50, 8, 120),
            self.drift(self.blowdown, 0, 1.5, 300),
        )

    def cost(self, now, levers):
        return now[0] ** 2 / 25

    def rule(self, now, last, skill):
        level, steam = now
        return (50 + (0.5 + 0.5 * skill) * (steam - 50) - (0.6 + 0.5 * skill) * level,)


class Column(Plant):
    """Coupled loops: each lever moves both ends of a distillation column, after a delay."""

    readings = "Top", "Bottom", "TopTarget"
    levers = {"Reflux": [0, 100], "Steam": [0, 100]}  # noqa: RUF012
    reward = "-abs(Top - TopTarget) - abs(Bottom - 5)"
    delay = 3

    def begin(self):
        self.target, self.feed = self.between(93, 97).round(decimals=1), self.noise()
        self.parts, self.rest = [self.noise(0.3) for _ in range(4)], [50.0, 50.0]
        self.returned = self.pipe(50.0)

    def read(self):
        top, bottom = 95 + self.parts[0] + self.parts[1], 5 + self.parts[2] + self.parts[3]
        return top + self.noise(0.04), bottom + self.noise(0.04), self.target

    def step(self, reflux, steam):
        self.returned.append(reflux)
        reflux, steam = self.returned.popleft() - 50, steam - 50
        settled = (
            0.2 * reflux + self.feed,
            -0.13 * steam,
            0.09 * reflux + 1.2 * self.feed,
            -0.18 * steam,
        )
        self.parts = [
            x + (to - x) / lag
            for x, to, lag in zip(self.parts, settled, (14, 20, 10, 12), strict=True)
        ]
        self.feed, self.target = (
            self.drift(self.feed, 0, 1, 150),
            self.jump(self.target, 93, 97, 200),
        )

    def cost(self, now, levers):
        return (now[0] - now[2]).abs() + (now[1] - 5).abs()

    def rule(self, now, last, skill):
        top, bottom, target = now
        gain, ahead = 3 + 12 * skill, skill * (target - 95)
        return 50 + 7.4 * ahead + gain * (target - top), 50 + 3.7 * ahead + gain * (bottom - 5)


class Kettle(Plant):
    """Batch: heat a charge along a ramp and hold it, while a reaction gives off heat and ends."""

    readings = "Temperature", "Jacket", "Recipe", "Minute"
    levers = {"Heating": [0, 100]}  # noqa: RUF012
    reward = "-abs(Temperature - Recipe) / 2"
    limits = {"Temperature": [None, 85]}  # noqa: RUF012
    episode = 120

    def begin(self):
        self.temperature, self.charge, self.minute = self.between(22, 28), self.between(0.8, 1.2), 0
        self.jacket, self.rest = self.temperature + 5, [50.0]

    def read(self):
        recipe = self.full(min(70.0, 25 + 1.125 * self.minute))
        return (
            self.temperature + self.noise(0.1),
            self.jacket + self.noise(0.2),
            recipe,
            self.full(float(self.minute)),
        )

    def step(self, heating):
        reacted = self.charge * (0.03 * ((self.temperature - 70) / 12).exp()).clamp(max=0.3)
        self.charge, self.minute = self.charge - reacted, self.minute + 1
        gained = 0.06 * (self.jacket - self.temperature) + 35 * reacted
        self.temperature = self.temperature + gained + self.noise(0.03)
        self.jacket = self.jacket + 0.2 * (10 + 1.1 * heating - self.jacket)

    def cost(self, now, levers):
        return (now[0] - now[2]).abs() / 2

    def rule(self, now, last, skill):
        temperature, jacket, recipe, minute = now
        wanted = recipe + skill * 16 * (minute < 36) + (2 + 8 * skill) * (recipe - temperature)
        return ((wanted + skill * 0.5 * (wanted - jacket) - 10) / 1.1,)


TUNED_ON, HELD_OUT = (Sump, Reactor, Dryer), (Drum, Column, Kettle)
PLANTS = {plant.__name__.lower(): plant for plant in (*TUNED_ON, *HELD_OUT)}
