# NAF on MountainCarContinuous, whose only real reward is at the flag. It takes about a minute.
# Start from this one for a task with continuous actions and rare rewards.
env:
  id: MountainCarContinuous-v0
model:
  class_path: NAF
  init_args:
    hidden: [64, 64]
    batch_size: 128
    n_step: 5
    learning_starts: 3000
    noise: ou  # independent noise cancels out, and never finds the flag
    noise_scale: 0.4
evaluation:
  every: 2500
  episodes: 100
stop:
  steps: 30000
