# NAF on Pendulum, from scratch or, with --pretrain.log LOG, from an operator's log.
# It takes under a minute. Start from this one for your own task with continuous actions.
# Evaluations play on further copies, so a simulator of your own needs --env.simulated true.
env:
  id: Pendulum-v1
model:
  class_path: NAF
  init_args:
    hidden: [64, 64]
    gamma: 0.98
    n_step: 3
    batch_size: 128
    noise_scale: 0.4
evaluation:
  every: 1000
  episodes: 100
stop:
  steps: 20000
