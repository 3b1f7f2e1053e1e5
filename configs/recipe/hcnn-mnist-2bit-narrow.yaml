# @package _global_
defaults:
  - override /model: hcnn-mnist

quant: {weight_bits: 2, input_bits: 2, max_fiw: 32}
train: {epochs: 20, lr: 0.03, batch_size: 128, shift: 1, rotate: 6, zoom: 0.06, settle: 0.2}
