# @package _global_
# What a budget for the proven width costs in accuracy. All runs start from one float network. Downloads MNIST.

floats: {init: true}

hydra:
  sweeper:
    params:
      quant.weight_bits: 2,3
      quant.max_fiw: 32,36,40,null
