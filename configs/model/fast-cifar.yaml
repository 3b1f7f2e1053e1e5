# @package _global_
# Shallow and wide, for few table calls: each of its eight activations has 16,384 values, which fill one gated call.
defaults:
  - resnet20

model:
  name: fast-cifar
  layers:
    - {type: conv, maps: 64, kernel: 4, stride: 2, padding: 1}  # 64 x 16 x 16
    - {type: batch_norm}
    - {type: relu, name: stem}
    - {type: residual, maps: 64}

    - {type: conv, maps: 256, kernel: 3, stride: 2, padding: 1}  # 256 x 8 x 8
    - {type: batch_norm}
    - {type: relu, name: down2}
    - {type: conv, maps: 256, kernel: 3, padding: 1, groups: 4}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv, maps: 256, kernel: 1}
    - {type: batch_norm}
    - {type: add, other: down2}
    - {type: relu, name: block2}

    - {type: conv, maps: 1024, kernel: 3, stride: 2, padding: 1, groups: 4}  # 1024 x 4 x 4
    - {type: batch_norm}
    - {type: relu, name: down3}
    - {type: conv, maps: 1024, kernel: 3, padding: 1, groups: 16}
    - {type: batch_norm}
    - {type: add, other: down3}
    - {type: relu, name: block3}

    - {type: pool, kernel: 4}
    - {type: flatten}
    - {type: dense}
