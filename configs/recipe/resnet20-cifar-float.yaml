# @package _global_
defaults:
  - override /model: resnet20

train: {epochs: 50, lr: 0.02}
