# The three samplers on Breakout, where most of a game is spent on bricks already seen.
base: dqn_weighted_atari
set: {stop.steps: 120000, env.crop_rows: [8, 48]}  # without the score
grid:
  - {label: uniform, model: DQN, model.sampler: uniform}
  - {label: weighted}
  - {label: TD error, model: DQN, model.sampler: td_error, model.exponent: 0.6, model.correction: 0.4}
seeds: [201, 202, 203, 204, 205]
report: {thresholds: [5]}
