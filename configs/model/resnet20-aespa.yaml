# @package _global_
# ResNet-20 with AESPA's quadratics in place of its ReLUs, as HyPHEN runs it.
defaults:
  - resnet20

model:
  name: resnet20-aespa
  layers:
    - {type: conv, maps: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: aespa, name: stem}
    - {type: residual, maps: 16, blocks: 3, activation: aespa, projection: false}
    - {type: residual, maps: 32, blocks: 3, stride: 2, activation: aespa, projection: false}
    - {type: residual, maps: 64, blocks: 3, stride: 2, activation: aespa, projection: false}
    - {type: pool, kernel: 8}
    - {type: flatten}
    - {type: dense}
