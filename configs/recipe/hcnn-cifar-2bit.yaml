# @package _global_
defaults:
  - override /model: hcnn-cifar

quant: {weight_bits: 2, input_bits: 4}
train: {epochs: 36, lr: 0.03, shift: 2, flip: true}
