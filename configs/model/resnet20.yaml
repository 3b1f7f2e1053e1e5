# @package _global_
# ResNet-20 for CIFAR-10, by He et al., with their shortcuts that have no weights. As it stands, it trains in floats.
defaults:
  - override /data: cifar10

model:
  name: resnet20
  layers:
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu, name: stem}
    - {type: residual, maps: 16, blocks: 3}
    - {type: residual, maps: 32, blocks: 3, stride: 2}
    - {type: residual, maps: 64, blocks: 3, stride: 2}
    - {type: pool, kernel: 8}
    - {type: flatten}
    - {type: dense}

quant:
  method: float
  input_bits: 5

train:
  batch_size: 128
  weight_decay: 0.04
  shift: 4
  flip: true
