# A small weighted DQN for any Atari game.
# Another game: --env.id ALE/Freeway-v5
env:
  id: ALE/Breakout-v5
  kwargs: {repeat_action_probability: 0.0, img_height: 52, img_width: 40, stack_num: 3}
  life_loss_is_terminal: true
  num_envs: 16
model:
  class_path: WeightedDQN
  init_args:
    convolutions: [[16, 4, 3], [32, 3, 2]]
    hidden: [256]
    layer_norm: true
    subtract_background: true
    dueling: true
    lr: 0.0015
    lr_end: 0.0002
    lr_steps: 400000
    optimizer_args: {eps: 0.00015}
    n_step: 5
    batch_size: 64
    updates_per_step: 0.0625
    learning_starts: 4000
    replay_size: 40000
    target_sync: 1000
    epsilon_end: 0.0001
    epsilon_steps: 15000
    longest_hold: 100
    predict: change
    predictor_hidden: 32
    predictor_pool: 4
    trunk_gradient: 0.0003
    td_share: 0
    exponent: 0.3
    correction: 0.5
stop:
  steps: 500000
