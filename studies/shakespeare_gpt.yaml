# nanoGPT's setting for a CPU: does gated or plain ReCA beat GELU, squared ReLU and SwiGLU?
# For a text of your own, add --set data.dataset=corpus.txt
data:
  dataset: tiny_shakespeare
model:
  gpt: {layers: 4, heads: 4, width: 128, context: 64}
training:
  steps: 2000
  batch_size: 12
  learning_rate: 1e-3
space:
  reca:
    alpha: {low: 0.25, high: 1}
    beta: {low: 0, high: 2}
    delta: {low: 0, high: 2}
    gated: [false, true]
baselines: [gelu, relu2, swiglu]
search:
  trials: 24
finals:
  by: gated
