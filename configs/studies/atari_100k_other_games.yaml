# Atari 100k with and without the A-network, on every third of the other twenty games. Never tune on these.
# Each run takes about ten minutes of a core, and its evaluations a few more.
set: {evaluation.every: 50000}
grid:
  - label: TD error
    config: dqn_atari_100k
    env.id: &games [ALE/Amidar-v5, ALE/BankHeist-v5, ALE/CrazyClimber-v5, ALE/Frostbite-v5, ALE/Jamesbond-v5, ALE/KungFuMaster-v5, ALE/RoadRunner-v5]
  - label: A-network
    config: dqn_weighted_atari_100k
    env.id: *games
seeds: [41, 42, 43]
