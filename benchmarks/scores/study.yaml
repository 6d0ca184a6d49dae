# The task of the recorded scores, and the ReCA configurations among which a finalist is chosen.
data: {dataset: cifar10, per_class: 200, image_size: 16}
model: {resnet: {depth: 8}}
training: {epochs: 6}
space:
  reca:
    alpha: {low: 0.25, high: 0.55}
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    granularity: [layer, channel, neuron]
    learning_rate: {low: 1e-4, high: 3e-2, log: true}
