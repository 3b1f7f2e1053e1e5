# @package _global_
defaults:
  - override /model: hcnn-mnist

quant: {weight_bits: 4, input_bits: 2, max_fiw: 52}
train: {epochs: 30, lr: 0.02, batch_size: 128, shift: 1, rotate: 6, zoom: 0.06, settle: 0.2}
