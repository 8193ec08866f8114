env:
  id: Pendulum-v1
model:
  class_path: NAF
  init_args:
    batch_size: 128
    learning_starts: 200
evaluation:
  every: 1000
  episodes: 100
stop:
  steps: 6000
