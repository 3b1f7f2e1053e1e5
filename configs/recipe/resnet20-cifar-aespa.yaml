# @package _global_
# Starts from, and learns from: fewbits train recipe=resnet20-cifar-float output_dir=resnet20-cifar-float
defaults:
  - override /model: resnet20-aespa

quant: {approximate: true}
data: {validation: 0.04}
train:
  init: resnet20-cifar-float
  teacher: ${train.init}
  epochs: 30
  lr: 0.005
  shift: 3
