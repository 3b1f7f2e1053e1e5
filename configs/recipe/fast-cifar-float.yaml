# @package _global_
defaults:
  - override /model: fast-cifar

train: {epochs: 16, lr: 0.03, shift: 2, label_smoothing: 0.1}
