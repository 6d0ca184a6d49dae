# ReLU and the paper's ReCA on ResNet-32 and all of CIFAR-100, for 200 epochs of the standard recipe.
# It needs a GPU. See docs/findings.md.
data:
  dataset: cifar100
  split: official
model: resnet32
training:
  recipe: standard
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
baselines: [relu]
search:
  trials: 2
finals:
  tune: false
  seeds: 3
