# Atari 100k with and without the A-network, on the games that the recipe may be tuned on.
# Each run takes about ten minutes of a core, and its evaluations a few more.
set: {evaluation.every: 50000}
grid:
  - label: TD error
    config: dqn_atari_100k
    env.id: &games [ALE/Alien-v5, ALE/Boxing-v5, ALE/Breakout-v5, ALE/Pong-v5, ALE/Qbert-v5, ALE/Seaquest-v5]
  - label: A-network
    config: dqn_weighted_atari_100k
    env.id: *games
seeds: [41, 42, 43]
