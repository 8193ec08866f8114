# The three samplers where news is rare: every step of MountainCar costs 1 until the flag is reached.
base: dqn_weighted_cartpole
set:
  env.id: MountainCar-v0
  model: {gamma: 0.99, action_gap: 0, n_step: 5, longest_hold: 100, epsilon_steps: 20000, lr_steps: 60000}
  model.replay_size: 100000
  stop: {steps: 60000, mean_return: null}
  evaluation.every: 20000
grid:
  - {label: uniform, model: DQN, model.sampler: uniform}
  - {label: weighted}
  - {label: TD error, model: DQN, model.sampler: td_error, model.exponent: 0.6, model.correction: 0.4}
seeds: [201, 202, 203, 204, 205, 206, 207, 208, 209, 210]
report: {thresholds: [-150]}
