# The recipe of dqn_weighted_atari_100k.yaml, without the A-network.
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0.0, img_height: 52, img_width: 40, stack_num: 3}
  life_loss_is_terminal: true
  num_envs: 4
model:
  class_path: DQN
  init_args:
    convolutions: [[16, 4, 3], [32, 3, 2]]
    hidden: [256]
    layer_norm: true
    subtract_background: true
    dueling: true
    atoms: 41
    shift: 1
    lr: 0.001
    lr_end: 0.0001
    lr_steps: 100000
    optimizer_args: {eps: 0.00001}
    gamma: 0.985
    n_step: 6
    batch_size: 64
    updates_per_step: 0.25
    learning_starts: 2000
    replay_size: 100000
    target_sync: 200
    epsilon_end: 0.005
    epsilon_steps: 6000
    longest_hold: 100
    sampler: td_error
    exponent: 0.5
    correction: 0.4
evaluation:
  every: 100000
  episodes: 100
stop:
  steps: 100000
