data: {dataset: digits, per_class: 30}
model: net.py:build
training: {epochs: 3, batch_size: 32}
space:
  bent.py:Bent: {bend: {low: 0.1, high: 1, log: true}}
search: {trials: 3}
finals: {seeds: 2}
resources: {parallel: 1, threads: 1}
