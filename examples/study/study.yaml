format: 1
name: cifar10_resnet8
data:
  dataset: cifar10
  per_class: 250
  split: official
model:
  resnet:
    depth: 8
    width: 1.0
training:
  recipe: standard
  epochs: 10
  precision: auto
  batch_size: 64
  learning_rate: 0.1
  weight_decay: 0.0005
space:
  reca:
    alpha:
      low: 0.25
      high: 0.6
    beta:
      low: 0.0
      high: 2.0
    delta:
      low: 0.0
      high: 2.0
    granularity:
    - layer
    - channel
    - neuron
    l2:
      low: 1e-09
      high: 0.001
      log: true
    terms: both
    frozen: false
    placement: all
  rrelu:
    width:
    - matched
    - full
    placement:
    - all
    - early
baselines:
- relu:
    placement: all
- swish:
    placement: all
- prelu:
    slope: 0.25
    granularity: neuron
    l2: 0.0
    placement: all
search:
  trials: 36
  seed: 0
  grace_epochs: 2
  reduction: 3
finals:
  top: 1
  seeds: 5
resources:
  device: auto
  parallel: 1
  checkpoint_seconds: 60
  threads: 1
