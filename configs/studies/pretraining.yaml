# The pretraining paper's table, with method E added: 320 runs of 300 episodes. It takes about 40 minutes.
# The paper gives the learning rates, the noise scale, LayerNorm and Adam. The rest is our choice.
first:
  pendulum_operator:
    fit: {config: naf_pendulum}
  pendulum_log:
    collect: {run: $pendulum_operator, records: 100000, min_return: -200}
  car_operator:
    fit: {config: naf_mountain_car}
  car_log:
    collect: {run: $car_operator, records: 100000, min_return: 90}
set:
  model:
    batch_size: 64
    gamma: 0.99
    tau: 0.005
    n_step: 1
    updates_per_step: 1
    learning_starts: 1000
    noise_scale: 0.3
    average_policy: false
  stop: {episodes: 300, steps: null, mean_return: null}
  evaluation: {every: 5000, episodes: 10}
grid:
  - &pendulum {label: none, config: naf_pendulum, model.lr: 0.001}
  - &pendulum_logged
    <<: *pendulum
    label: ""
    pretrain.log: $pendulum_log
    pretrain.records: [10000, 30000, 100000]
    pretrain.method: [A, B, C, D]
  # Acting with the average of μ is a part of method E.
  - {<<: *pendulum_logged, pretrain.method: [E], model.average_policy: true}
  - &car {label: none, config: naf_mountain_car, model.lr: 0.0001}
  - &car_logged
    <<: *car
    label: ""
    pretrain.log: $car_log
    pretrain.records: [10000, 30000, 100000]
    pretrain.method: [A, B, C, D]
  - {<<: *car_logged, pretrain.method: [E], model.average_policy: true}
seeds: 10
report: {last: 1}  # the paper scores episode 300 alone
