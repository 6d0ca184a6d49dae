# A whole study in about a minute on two cores, on scikit-learn's 8x8 digits. Nothing is downloaded.
data:
  dataset: digits
model: small_cnn
training:
  epochs: 6
  batch_size: 64
space:
  reca:
    alpha: {low: 0.25, high: 0.75}
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    granularity: [layer, channel, neuron]
    learning_rate: {low: 1e-4, high: 3e-2, log: true}
  rrelu:
    width: [matched, full]
baselines: [relu, swish]
search:
  trials: 20
  grace_epochs: 2
