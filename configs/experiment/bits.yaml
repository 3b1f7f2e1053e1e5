# @package _global_
# What a bit of the weights or of the input buys in accuracy, and costs in width and time. Downloads MNIST.

hydra:
  sweeper:
    params:
      quant.method: qat,ptq
      quant.weight_bits: 2,3,4,8
      quant.input_bits: 2,4
