# NAF holds the current of a DC motor at a moving set point. It takes under a minute, and needs
# `pip install gym-electric-motor`. docs/environments.md says why each setting is as it is.
env:
  id: gym_electric_motor:Cont-CC-PermExDc-v0
  kwargs: {max_episode_steps: 200}
  simulated: true
model:
  class_path: NAF
  init_args:
    gamma: 0.9
    batch_size: 128
    noise_scale: 0.1
    replay_size: 2000
evaluation:
  every: 2500
  episodes: 5
stop:
  steps: 15000
