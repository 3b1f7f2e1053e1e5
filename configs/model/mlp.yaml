# @package _global_
# A small perceptron, as a start for a table of features.
defaults:
  - override /data: files

model:
  name: mlp
  layers:
    - {type: flatten}
    - {type: dense, features: 32}
    - {type: square}
    - {type: dense}

quant:
  weight_bits: 4
  input_bits: 5

train:
  epochs: 60
  batch_size: 32
