# The grid whose whole learning curves are recorded. The recorder sets the data set.
data: {dataset: fashion_mnist, per_class: 200, image_size: 14}
model: small_cnn
training:
  epochs: 20
  batch_size: 64
  learning_rate: [0.02, 0.1, 0.4]
space:
  reca:
    alpha: [0.25, 0.5, 1]
    beta: [0.05, 0.7, 2]
    delta: [0.05, 0.7, 2]
    granularity: [layer, channel, neuron]
    learning_rate: shared
baselines: []
finals: {seeds: 0}
