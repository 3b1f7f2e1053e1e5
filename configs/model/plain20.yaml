# @package _global_
# ResNet-20 without its shortcuts.
defaults:
  - resnet20

model:
  name: plain20
  layers:
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu, name: stem}
    - {type: residual, maps: 16, blocks: 3, shortcuts: false}
    - {type: residual, maps: 32, blocks: 3, stride: 2, shortcuts: false}
    - {type: residual, maps: 64, blocks: 3, stride: 2, shortcuts: false}
    - {type: pool, kernel: 8}
    - {type: flatten}
    - {type: dense}
