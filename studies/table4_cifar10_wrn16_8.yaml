# Table 4 of the ReCA paper: WRN-16-8 on CIFAR-10, with its settings, recipe and split.
data:
  dataset: cifar10
  split: paper
model: wrn16_8
training:
  recipe: paper
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
baselines: [relu, {prelu: {granularity: neuron}}, swish]
search:
  trials: 4
finals:
  seeds: 3
