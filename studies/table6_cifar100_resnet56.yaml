# Table 6 of the ReCA paper: ResNet-56 on CIFAR-100, with its settings, recipe and split.
data:
  dataset: cifar100
  split: paper
model: resnet56
training:
  recipe: paper
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
baselines: [relu, {prelu: {granularity: neuron}}, swish]
search:
  trials: 4
finals:
  seeds: 3
