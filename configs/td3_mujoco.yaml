# TD3 for any MuJoCo task: --env.id Hopper-v5. It needs the `mujoco` extra.
env:
  id: HalfCheetah-v5
model:
  class_path: TD3
  init_args:
    hidden: [128, 128]
    lr: 0.002
    policy_rate: 0.2
    n_step: 5
    batch_size: 128
    updates_per_step: 2
    prediction: 10
    effort: 0.1
    noise_scale: 0.2
    tau: 0.04
    policy_tau: 0.01
    learning_starts: 2000
    replay_size: 1000000
evaluation:
  every: 5000
stop:
  steps: 50000
