# Reflected ReLU on MNIST, beside concatenated ReLU, which is its first half.
# Full width makes the network larger, so both widths go to the finals.
data:
  dataset: mnist
model: small_cnn
training:
  recipe: standard
  epochs: 30
space:
  rrelu:
    width: [matched, full]
  crelu:
    width: matched
baselines: [relu]
search:
  trials: 4
  grace_epochs: 1000  # past the last epoch, so that nothing is pruned
finals:
  top: 2
  seeds: 5
