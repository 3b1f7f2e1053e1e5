# @package _global_
defaults:
  - override /model: hcnn-cifar

quant: {weight_bits: 2, input_bits: 4, max_fiw: 124}
train: {epochs: 48, lr: 0.03, shift: 2, flip: true, settle: 0.1}
