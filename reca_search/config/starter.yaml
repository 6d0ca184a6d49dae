# A study for reca-search. It runs as it stands; only data.dataset and model are required.
# Wherever a setting can be searched, one value fixes it, a list gives choices, and
# {low, high, log} gives a range. Paths are relative to this file.

data:
  # digits, mnist, fashion_mnist, cifar10, cifar100, tiny_imagenet, or a folder of class folders
  dataset: digits
  # per_class: 100          # at most this many images of each class, for a quick look

# small_cnn, resnet20, resnet32, resnet56, wrn16_8, densenet121, mobilenet_v3_small,
# or your own as file.py:factory
model: small_cnn

training:
  recipe: standard          # or paper: no augmentation and no weight decay
  epochs: 12                # leave it out for the recipe's 200
  batch_size: 64
  # optimizer: adam         # for a model that SGD does not train; its learning rate is 0.001
  # learning_rate: 0.05     # the search's. Each finalist is then tuned from there

space:                      # the families to search; your own is file.py:Class
  reca:
    alpha: {low: 0.25, high: 0.55}
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    granularity: [channel, neuron]
    learning_rate: {low: 1e-4, high: 3e-2, log: true}  # of alpha, beta and delta; or shared
  rrelu:                    # reflected ReLU. It widens each layer, so delete it for your own model
    width: matched          # as many effective parameters as with ReLU; or full

# The verdict is against the first. By default that is relu, or for your own model `original`,
# the model as it is.
# baselines: [relu, gelu]

search:
  trials: 16                # baselines included. Raise it and run again to extend the study

finals:
  seeds: auto               # 5 for each finalist, and 5 more where that may settle a comparison
  # by: granularity         # test each level's best against the others

# time_budget: 2h           # for the whole study
