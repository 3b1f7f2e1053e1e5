# @package _global_
# ResNet-20 with five blocks in each stage.
defaults:
  - resnet20

model:
  name: resnet32
  layers:
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu, name: stem}
    - {type: residual, maps: 16, blocks: 5}
    - {type: residual, maps: 32, blocks: 5, stride: 2}
    - {type: residual, maps: 64, blocks: 5, stride: 2}
    - {type: pool, kernel: 8}
    - {type: flatten}
    - {type: dense}
