# @package _global_
# ResNet-20 for CIFAR-10, by He et al., with their shortcuts that have no weights. Its ReLUs train in floats only.
defaults:
  - override /data: cifar10

model:
  name: resnet20
  layers:
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu, name: stem}

    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: stem}
    - {type: relu, name: block1a}

    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: block1a}
    - {type: relu, name: block1b}

    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: block1b}
    - {type: relu, name: block1c}

    - {type: shortcut, maps: 32, stride: 2, name: shortcut2}
    - {type: conv, maps: 32, kernel: 3, padding: 1, stride: 2, input: block1c}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 32, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: shortcut2}
    - {type: relu, name: block2a}

    - {type: conv, maps: 32, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 32, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: block2a}
    - {type: relu, name: block2b}

    - {type: conv, maps: 32, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 32, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: block2b}
    - {type: relu, name: block2c}

    - {type: shortcut, maps: 64, stride: 2, name: shortcut3}
    - {type: conv, maps: 64, kernel: 3, padding: 1, stride: 2, input: block2c}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 64, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: shortcut3}
    - {type: relu, name: block3a}

    - {type: conv, maps: 64, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 64, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: block3a}
    - {type: relu, name: block3b}

    - {type: conv, maps: 64, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 64, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: add, other: block3b}
    - {type: relu, name: block3c}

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
