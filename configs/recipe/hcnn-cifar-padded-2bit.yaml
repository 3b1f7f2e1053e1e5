# @package _global_
defaults:
  - override /model: hcnn-cifar-padded

quant: {weight_bits: 2, input_bits: 4, max_fiw: 128}
train: {epochs: 34, lr: 0.02, shift: 2, flip: true, settle: 0.1}
