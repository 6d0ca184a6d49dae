# Table 7 of the ReCA paper: DenseNet-121 on Tiny ImageNet, with its settings, recipe and split.
data:
  dataset: tiny_imagenet
  split: paper
model: densenet121
training:
  recipe: paper
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
baselines: [relu]
search:
  trials: 2
finals:
  seeds: 3
