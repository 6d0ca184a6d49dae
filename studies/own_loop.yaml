# Your own training loop: a tabular regression, in under a minute. Paths are relative to this file.
task: ../examples/own_code/my_loop.py:train
metric: {name: rmse, direction: minimize}
training: {epochs: 10, learning_rate: 3e-3}
space:
  reca: {beta: {low: 0, high: 2}, delta: {low: 0, high: 2}, granularity: [layer, channel]}
  gelu: {}
search:
  trials: 12
finals:
  margin: 1  # of an error of about 55
