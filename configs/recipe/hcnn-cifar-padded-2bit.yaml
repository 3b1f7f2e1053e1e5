# @package _global_
defaults:
  - override /model: hcnn-cifar-padded

quant: {weight_bits: 2, input_bits: 4, max_fiw: 110}
train: {epochs: 32, lr: 0.02, shift: 2, flip: true, settle: 0.1}
