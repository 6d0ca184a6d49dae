format: 1
name: resnet20_standard
data:
  dataset: cifar10
  per_class: 1000
  split: official
model:
  resnet20:
    width: 1.0
training:
  recipe: standard
  epochs: 15
  precision: auto
  batch_size: 128
  learning_rate: 0.1
  weight_decay: 0.0005
space:
  reca:
    alpha: 0.5
    beta: 0.05
    delta: 0.05
    granularity: channel
    l2: 1e-07
    terms: both
    frozen: false
    placement: all
  rrelu:
    width: matched
    placement: all
baselines:
- relu:
    placement: all
search:
  trials: 3
  seed: 0
  grace_epochs: 1
  reduction: 3
finals:
  top: 1
  seeds: 5
resources:
  device: auto
  checkpoint_seconds: 60
