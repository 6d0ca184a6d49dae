format: 1
name: mine
data:
  dataset: digits
  per_class: 30
  split: official
model:
  code/net.py:build:
    hidden: 12
training:
  recipe: standard
  epochs: 3
  precision: auto
  batch_size: 32
  learning_rate: 0.1
  weight_decay: 0.0005
space:
  code/bent.py:Bent:
    bend:
      low: 0.1
      high: 1.0
      log: true
    granularity: channel
    l2: 0.0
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
  seeds: 2
resources:
  device: auto
  parallel: 1
  checkpoint_seconds: 60
  threads: 1
