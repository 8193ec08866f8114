# NAF from a log alone, with no environment: --pretrain.log LOG. It takes a minute or two.
# Take the result online with: fit --init_from RUN --env.id my_module:MyPlant-v0 --stop.steps N
model:
  class_path: NAF
  init_args:
    hidden: [64, 64]
    gamma: 0.98
    n_step: 3
    batch_size: 128
    noise_scale: 0.4
stop:
  steps: 0
