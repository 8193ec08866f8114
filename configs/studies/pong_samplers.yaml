# Which sampler wins Pong soonest? The fast recipe with each, to +18. It takes about 20 minutes.
set: {stop.steps: 350000, stop.confirm: false}
grid:
  - {label: uniform, config: dqn_pong_fast}
  - {label: weighted, config: dqn_weighted_pong_fast}
  - {label: TD error, config: dqn_pong_fast, model: {sampler: td_error, exponent: 0.6, correction: 0.4}}
seeds: [201, 202, 203, 204, 205]
report: {thresholds: [0, 18]}
