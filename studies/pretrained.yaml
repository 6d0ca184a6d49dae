# Does ReCA help a pretrained ResNet-18 on CIFAR-10? This needs `pip install timm`.
data:
  dataset: cifar10
  per_class: 100
  image_size: 64  # left out, it is the 224 pixels of the pretraining
model:
  timm:resnet18.a1_in1k: {pretrained: true}
training:
  epochs: 5
  learning_rate: 1e-3
space:
  reca: {beta: {low: 0, high: 1}, delta: {low: 0, high: 1}}
baselines: [original]  # the network with its own ReLU
search:
  trials: 8
