# Weighted DQN on Pong with the paper's settings. Its 16M steps take about 18 hours on two cores.
# To see a win in minutes, use dqn_weighted_pong_fast.yaml (or dqn_pong_fast.yaml, unweighted).
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0.0}
  actions: [0, 2, 3]  # stay, up, down
  num_envs: 4
model:
  class_path: WeightedDQN
  init_args:
    lr: 0.00025
    gamma: 0.99
    batch_size: 32
    updates_per_step: 0.25
    replay_size: 100000
    learning_starts: 10000
    target_sync: 10000
    epsilon_start: 1.0
    epsilon_end: 0.1
    epsilon_steps: 1000000
    predict: state
    td_share: 0
    exponent: 1
    correction: 0
stop:
  steps: 16000000
