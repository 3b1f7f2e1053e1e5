# @package _global_
# QAT against PTQ at three widths, from training to encrypted digits, on the packaged sample of MNIST.
defaults:
  - override /model: lola-small
  - override /data: mnist-sample

stage: encrypted
train: {epochs: 2, device: cpu}
encrypted: {count: 3}

hydra:
  sweeper:
    params:
      quant.method: qat,ptq
      quant.weight_bits: 2,4,8
