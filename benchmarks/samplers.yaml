# Four ways to replay, on four tasks with the same settings. In this folder: lit-rl study --config samplers.yaml
# MountainCar's flag is rare, and Reversal (tasks.py) changes at step 20,000.
base: dqn_weighted_cartpole
set:
  model: {gamma: 0.99, action_gap: 0, n_step: 5, longest_hold: 100, epsilon_steps: 15000, lr_end: 0.0003, replay_size: 100000}
  stop: {steps: 40000, mean_return: null}
  evaluation.every: 0
grid:
  - label: TD error
    model: DQN
    model.sampler: td_error
    model.exponent: 0.6
    model.correction: 0.4
    env.id: &tasks [CartPole-v1, Acrobot-v1, MountainCar-v0, "tasks:Reversal-v0"]
  - {label: uniform, model: DQN, model.sampler: uniform, env.id: *tasks}
  - {label: weighted, env.id: *tasks}
  - {label: the paper's rule, model: {predict: state, td_share: 0, exponent: 1, correction: 0}, env.id: *tasks}
seeds: [211, 212, 213, 214, 215, 216, 217, 218, 219, 220]
