"""A simulated hot-water tank with two levers. Run as a script, it writes its operator's log."""

from datetime import datetime, timedelta

import gymnasium as gym
import numpy as np

SHIFT = 100  # steps of ten seconds


class Tank(gym.Env):
    """Should hold 50 cm at 60 °C while users draw water. The valve lets cold water in."""

    observation_space = gym.spaces.Box(0, 100, (3,))  # level, temperature, demand
    action_space = gym.spaces.Box(0, 100, (2,))  # valve, heater

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([40, 50, 20], [60, 70, 60])
        return self.state.astype(np.float32), {}

    def step(self, action):
        valve, heater = action
        level, temperature, demand = self.state
        reward = -abs(level - 50) / 10 - abs(temperature - 60) / 10
        level += 0.05 * (valve - demand)
        temperature += 0.05 * heater - 0.001 * (valve + 10) * (temperature - 15)
        demand = np.clip(demand + self.np_random.normal(), 20, 60)
        self.state = np.clip([level, temperature, demand], 0, 100)
        return self.state.astype(np.float32), reward, False, False, {}


gym.register("Tank-v0", Tank, max_episode_steps=SHIFT)


def operate(seed):
    """One shift of an operator who looks up now and then, and turns the levers too little."""
    tank, rng, levers = Tank(), np.random.default_rng(seed), None
    readings, _ = tank.reset(seed=seed)
    for _ in range(SHIFT):
        level, temperature, _ = readings
        looks = levers is None or rng.random() < 0.5
        if looks:
            wanted = np.array([35 + 1.5 * (50 - level), 35 + 1.5 * (60 - temperature)])
            levers = np.clip(wanted + rng.normal(0, 2, 2), 0, 100).round()
        after, reward, *_ = tank.step(levers)
        yield readings, levers if looks else None, reward
        readings = after


def write_log(path):
    """As a logger would: a title, decimal commas, levers only when moved, −1 for a dead sensor."""
    lines = ["Tank 3 export", "", "Time;Level;Temperature;Demand;Valve;Heater"]
    rng = np.random.default_rng(0)
    for shift in range(150):
        start = datetime(2026, 3, 13) + timedelta(hours=8 * shift)
        for step, (readings, levers, _) in enumerate(operate(shift)):
            cells = [f"{start + timedelta(seconds=10 * step):%d.%m.%Y %H:%M:%S}"]
            cells += [
                "-1" if rng.random() < 0.002 else f"{x:.2f}".replace(".", ",") for x in readings
            ]
            cells += ["", ""] if levers is None else [f"{x:.0f}" for x in levers]
            lines.append(";".join(cells))
    with open(path, "w") as file:
        print(*lines, sep="\n", file=file)


if __name__ == "__main__":
    write_log("tank.csv")
    returns = [sum(reward for *_, reward in operate(seed)) for seed in range(10_000, 10_020)]
    print(f"Wrote tank.csv. On the evaluation seeds the operator scores {np.mean(returns):.1f}.")
