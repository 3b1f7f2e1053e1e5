# @package _global_
# Starts from: fewbits train recipe=fast-cifar-float output_dir=fast-cifar-float
defaults:
  - override /model: fast-cifar

data: {validation: 0.04}
quant: {method: qat, weight_bits: 4, act_bits: 4, layer_bits: {conv1: 6, dense1: 6}}
train:
  init: fast-cifar-float
  epochs: 5
  lr: 0.002
  weight_decay: 0.0
  settle: 3.0
  shift: 2
  label_smoothing: 0.1
