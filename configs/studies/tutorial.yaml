# Does pretraining help on Pendulum? Trains an operator, logs it, and compares the first 20
# episodes without and with that log. It takes a minute or two.
first:
  operator:
    fit: {config: naf_pendulum, stop.steps: 6000, evaluation.episodes: 20}
  log:
    collect: {run: $operator, records: 10000, min_return: -300}
base: naf_pendulum
set: {stop.episodes: 20, evaluation.episodes: 20, pretrain.log: $log, pretrain.updates: 1500}
grid:
  pretrain.method: [none, E]
seeds: 4
