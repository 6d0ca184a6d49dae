# Table 8 of the ReCA paper: MobileNetV3-Small on Tiny ImageNet, with its settings, recipe and split.
# The paper's own MobileNet could not be recovered, so this is the standard one.
data:
  dataset: tiny_imagenet
  split: paper
model: mobilenet_v3_small
training:
  recipe: paper
space:
  reca: {alpha: 0.5, beta: 0.05, delta: 0.05, granularity: channel, l2: 1e-7}
baselines: [relu]
search:
  trials: 2
finals:
  seeds: 3
