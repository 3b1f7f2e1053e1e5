# @package _global_
# The CE model of Xuanyuan et al., rebuilt from their operation counts: their table's shapes do not chain.
defaults:
  - override /data: cifar10

model:
  name: ce-cifar
  layers:
    - {type: conv, maps: 18, kernel: 3}
    - {type: square}
    - {type: pool, kernel: 3}
    - {type: conv, maps: 13, kernel: 3}
    - {type: conv, maps: 64, kernel: 1}
    - {type: square}
    - {type: pool, kernel: 2}
    - {type: conv, maps: 256, kernel: 3}
    - {type: flatten}
    - {type: dense, features: 256}
    - {type: square}
    - {type: dense}

quant:
  input_bits: 4

train:
  epochs: 30
  lr: 0.03
  shift: 2
  flip: true
