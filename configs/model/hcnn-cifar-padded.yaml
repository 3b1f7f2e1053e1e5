# @package _global_
# HCNN for CIFAR-10, by Badawi et al.
defaults:
  - override /data: cifar10

model:
  name: hcnn-cifar-padded
  layers:
    - {type: conv, maps: 32, kernel: 3, padding: 1}
    - {type: square}
    - {type: pool, kernel: 2}
    - {type: conv, maps: 64, kernel: 3, padding: 1}
    - {type: square}
    - {type: pool, kernel: 2}
    - {type: conv, maps: 128, kernel: 3, padding: 1}
    - {type: square}
    - {type: pool, kernel: 2}
    - {type: flatten}
    - {type: dense, features: 256}
    - {type: dense}

quant:
  input_bits: 4

train:
  epochs: 30
  lr: 0.03
  shift: 2
  flip: true
