# @package _global_
# Starts from, and learns from: fewbits train recipe=resnet20-cifar-float output_dir=resnet20-cifar-float
defaults:
  - override /model: resnet20

quant: {method: qat, weight_bits: 4, act_bits: 4, layer_bits: {conv1: 6, dense1: 6}}
train:
  init: resnet20-cifar-float
  teacher: ${train.init}
  epochs: 12
  lr: 0.002
  weight_decay: 0.0
  settle: 3.0
