# ReLU, the paper's ReCA and matched reflected ReLU on ResNet-20, under the standard recipe,
# at a scale that two cores finish in an hour. The result is in docs/findings.md.
data:
  dataset: cifar10
  per_class: 1000
model: resnet20
training:
  recipe: standard
  epochs: 15
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
  rrelu: {width: matched, placement: all}
baselines: [relu]
search:
  trials: 3
finals:
  tune: false
  seeds: 5
