format: 1
name: stored
data:
  dataset: digits
  per_class: 30
  split: official
model:
  small_cnn:
    width: 0.25
training:
  recipe: standard
  epochs: 4
  precision: auto
  batch_size: 32
  learning_rate: 0.1
  weight_decay: 0.0005
space:
  reca:
    alpha: 0.5
    beta:
      low: 0.0
      high: 2.0
    delta: 0.05
    granularity: channel
    l2: 1e-07
    terms: both
    frozen: false
    placement: all
baselines:
- relu:
    placement: all
search:
  trials: 6
  seed: 2
  grace_epochs: 1
  reduction: 3
finals:
  top: 1
  seeds: 2
resources:
  device: auto
  parallel: 1
  checkpoint_seconds: 0.0
  threads: 1
