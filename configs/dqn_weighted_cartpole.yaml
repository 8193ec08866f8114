# Weighted DQN on vector states, in about half a minute. Start from this one for your own task
# with discrete actions: --env.id my_module:MyTask-v0 --stop.mean_return null
env:
  id: CartPole-v1
  num_envs: 4
model:
  class_path: WeightedDQN
  init_args:
    hidden: [128, 128]
    layer_norm: true
    dueling: true
    double: true
    lr: 0.001
    lr_end: 0.00005
    lr_steps: 40000
    gamma: 0.995
    action_gap: 0.7  # one push changes the value so little that errors would drown it
    n_step: 20
    replay_size: 10000  # a slow drift off the track is lost among the early falls
    batch_size: 64
    updates_per_step: 0.25
    target_sync: 400
    epsilon_end: 0.02
    epsilon_steps: 10000
evaluation:
  every: 2000
  episodes: 50
stop:
  steps: 60000
  mean_return: 495
  confirm: true
