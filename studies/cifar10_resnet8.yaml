# The full search, in a size that two cores finish in minutes. examples/study is its result on a
# sample of CIFAR-10, which docs/findings.md discusses.
data:
  dataset: cifar10
  per_class: 250
model: {resnet: {depth: 8}}
training:
  epochs: 10
  batch_size: 64
space:
  reca:
    alpha: {low: 0.25, high: 0.6}
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    granularity: [layer, channel, neuron]
    l2: {low: 1e-9, high: 1e-3, log: true}
  rrelu:
    width: [matched, full]
    placement: [all, early]
baselines: [relu, swish, {prelu: {granularity: neuron}}]
search:
  trials: 36
  grace_epochs: 2
