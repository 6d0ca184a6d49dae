# Your own model and your own activation, beside ReCA. Paths are relative to this file.
data:
  dataset: digits
model:
  ../examples/own_code/my_model.py:build: {channels: 16}
training:
  epochs: 12
  batch_size: 64
space:
  ../examples/own_code/my_activation.py:Snake:
    frequency: {low: 0.3, high: 3, log: true}
    granularity: [layer, channel]
  reca: {}
baselines: [original]  # the model as it is
search:
  trials: 10
  grace_epochs: 2
