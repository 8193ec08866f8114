"""Runs the tank with a trained policy, as a program beside the real one would."""

import sys

import numpy as np
from tank import HOTTEST, SHIFT, Tank

from lit_rl import load_policy

policy, tank, rewards, temperatures = load_policy(sys.argv[1]), Tank(), [], []
for seed in range(10_000, 10_020):
    policy.reset()
    (level, temperature, demand), _ = tank.reset(seed=seed)
    levers = {"Valve": 40, "Burner": 0}  # where they stand
    for _ in range(SHIFT):
        levers = policy.step(
            {"Level": level, "Temperature": temperature, "Demand": demand} | levers
        )
        (level, temperature, demand), reward, *_ = tank.step([levers["Valve"], levers["Burner"]])
        rewards.append(reward)
        temperatures.append(temperature)
scalding = np.mean(np.array(temperatures) > HOTTEST)
print(f"There the policy earns {np.mean(rewards):.3f} a step, and scalds for {scalding:.1%}.")
