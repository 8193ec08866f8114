# TD3 for any MuJoCo task: --env.id Hopper-v5. It needs the `mujoco` extra.
env:
  id: HalfCheetah-v5
model:
  class_path: TD3
  init_args:
    hidden: [128, 128]
    n_step: 2
    batch_size: 128
    updates_per_step: 3
    policy_delay: 3
    blur: 2
    tau: 0.03
    policy_tau: 0.01
    learning_starts: 2000
    replay_size: 1000000
evaluation:
  every: 5000
stop:
  steps: 50000
