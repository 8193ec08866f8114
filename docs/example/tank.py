"""A simulated hot-water tank with two levers. Run as a script, it writes its operator's log."""

from collections import deque
from datetime import datetime, timedelta

import gymnasium as gym
import numpy as np

SHIFT = 200  # steps of a minute
DEAD_TIME = 6  # steps until the burner's heat reaches the water
HOTTEST = 68  # °C, above which the water scalds


class Tank(gym.Env):
    """Should hold 50 cm at 60 °C while users draw water.

    The valve lets cold water in, and the burner is on or off.
    """

    observation_space = gym.spaces.Box(0, 100, (3,))  # level, temperature, demand
    action_space = gym.spaces.Box(np.float32([0, 0]), np.float32([100, 1]))  # valve, burner

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([40, 54, 25], [60, 64, 55])
        self.flue, self.burner = deque([0.0] * DEAD_TIME), 0.0
        return self.read(), {}

    def read(self):
        return np.float32(self.state + self.np_random.normal(0, 0.1, 3)).clip(0, 100)

    def step(self, action):
        (valve, burner), (level, temperature, demand) = action, self.state
        reward = (
            -abs(level - 50) / 10 - abs(temperature - 60) / 5 - 0.05 * abs(burner - self.burner)
        )
        self.burner = burner
        self.flue.append(burner)
        level += 0.05 * (valve - demand)
        temperature += 0.9 * self.flue.popleft() - 0.0002 * (valve + 10) * (temperature - 15)
        demand = np.clip(demand + self.np_random.normal(), 20, 60)
        self.state = np.clip([level, temperature, demand], 0, 100)
        return self.read(), reward, False, False, {}


gym.register("Tank-v0", Tank, max_episode_steps=SHIFT)


def decide(readings, rng):
    level, temperature, _ = readings
    valve = np.clip(40 + 1.5 * (50 - level) + rng.normal(0, 4), 0, 100).round()
    return valve, int(temperature < 60 + rng.normal())


def operate(seed):
    """One shift of an operator who looks up now and then, and does not allow for the dead time."""
    tank, rng, levers = Tank(), np.random.default_rng(seed), None
    readings, _ = tank.reset(seed=seed)
    for _ in range(SHIFT):
        looks = levers is None or rng.random() < 0.2
        levers = decide(readings, rng) if looks else levers
        after, reward, *_ = tank.step(levers)
        yield readings, levers if looks else None, reward
        readings = after


def write_log(path):
    """As a logger would: a title, decimal commas, levers only when set, −1 for a dead sensor."""
    lines = ["Tank 3 export", "", "Time;Level;Temperature;Demand;Valve;Burner"]
    rng = np.random.default_rng(0)
    for shift in range(100):
        start = datetime(2026, 3, 13) + timedelta(hours=8 * shift)
        for step, (readings, levers, _) in enumerate(operate(shift)):
            cells = [f"{start + timedelta(minutes=step):%d.%m.%Y %H:%M}"]
            cells += [
                "-1" if rng.random() < 0.0005 else f"{x:.2f}".replace(".", ",") for x in readings
            ]
            cells += ["", ""] if levers is None else [f"{levers[0]:.0f}", ("off", "on")[levers[1]]]
            lines.append(";".join(cells))
    with open(path, "w") as file:
        print(*lines, sep="\n", file=file)


if __name__ == "__main__":
    write_log("tank.csv")
    steps = [step for seed in range(10_000, 10_020) for step in operate(seed)]
    reward = np.mean([reward for *_, reward in steps])
    scalding = np.mean([readings[1] > HOTTEST for readings, *_ in steps])
    print("Wrote tank.csv.")
    print(
        f"On 20 new shifts the operator earns {reward:.3f} a step, and scalds for {scalding:.1%}."
    )
