# The full search, on the network and data of the ReCA paper's Table 5, at its 200 epochs.
# To try it in minutes: --set data.per_class=20 --set training.epochs=4 --set search.trials=12
data:
  dataset: cifar100
model: resnet32
training:
  recipe: standard
space:
  reca:
    alpha: {low: 0.25, high: 0.55}  # the gain of 2 alpha compounds at every block, so more diverges
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    granularity: [layer, channel, neuron]
    learning_rate: {low: 1e-4, high: 3e-2, log: true}  # of α, β and δ
    l2: {low: 1e-9, high: 1e-3, log: true}
  rrelu:
    width: [matched, full]
    placement: [all, early]
baselines: [relu, swish, {prelu: {granularity: neuron}}, reca]  # the last as in the paper
search:
  trials: 64
finals:
  by: granularity  # per layer, per channel and per neuron are tested against each other
