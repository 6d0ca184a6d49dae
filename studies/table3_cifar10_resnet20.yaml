# Table 3 of the ReCA paper: ResNet-20 on CIFAR-10, with its settings, recipe and split.
data:
  dataset: cifar10
  split: paper
model: resnet20
training:
  recipe: paper
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
baselines: [relu, {prelu: {granularity: neuron}}, swish]
search:
  trials: 4
finals:
  seeds: 3
