# Weighted DQN, tuned to win Pong in a few minutes on two cores. docs/dqn.md explains the recipe.
# For another game, start from dqn_weighted_atari.yaml.
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0.0, img_height: 52, img_width: 40, stack_num: 3}
  crop_rows: [8, 48]  # the playing area, 40 × 40
  actions: [0, 2, 3]  # stay, up, down
  life_loss_is_terminal: true
  num_envs: 16
model:
  class_path: WeightedDQN
  init_args:
    convolutions: [[16, 4, 3]]
    scan_rows: [40, 64, 7]
    hidden: [256]
    layer_norm: true
    subtract_background: true
    dueling: true
    action_gap: 0.6
    lr: 0.002
    lr_end: 0.00015
    lr_steps: 240000
    optimizer_args: {eps: 0.00001}
    gamma: 0.985
    n_step: 6
    batch_size: 64
    updates_per_step: 0.0625
    learning_starts: 4000
    replay_size: 30000
    target_sync: 800
    epsilon_end: 0.0001
    epsilon_steps: 15000
    longest_hold: 100
    predict: features
    predictor_hidden: 48
    td_share: 0.4
    exponent: 0.9
    correction: 0.3
evaluation:
  episodes: 20
  epsilon: 0  # the policy as it would be deployed
stop:
  steps: 1000000
  mean_return: 18
  confirm: true  # and only once the frozen policy scores it too
