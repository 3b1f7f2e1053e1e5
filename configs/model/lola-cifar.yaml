# @package _global_
# LoLa for CIFAR-10, by Brutzkus et al., in the form that Microsoft's repository has.
defaults:
  - override /data: cifar10

model:
  name: lola-cifar
  layers:
    - {type: conv, maps: 83, kernel: 8, stride: 2, padding: 1}
    - {type: square}
    - {type: conv, maps: 112, kernel: 10, stride: 2, padding: 4}
    - {type: square}
    - {type: flatten}
    - {type: dense}

quant:
  input_bits: 4

train:
  epochs: 30
  lr: 0.03
  shift: 2
  flip: true
