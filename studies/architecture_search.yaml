# The network is searched too: its kind, depth and width, the optimizer's settings, and where
# ReCA goes. ReLU gets as many trials as ReCA to tune them, and the verdict is on one model.
data:
  dataset: cifar10
model:
  - resnet: {depth: [14, 20, 32], width: [1, 2]}
  - wrn: {depth: 16, width: [2, 4]}
training:
  learning_rate: {low: 0.02, high: 0.2, log: true}
  weight_decay: {low: 1e-4, high: 2e-3, log: true}
space:
  reca:
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    placement: [all, early, late]
baselines: [relu]
